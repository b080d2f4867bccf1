"""The recipe `fashion_mnist` in a tuned Lightning: lightning_recipe.py [input.folder=FOLDER].

The data, model and optimizer are the recipe's own objects. Flips are made on whole batches.
"""

import json
import logging
import sys

import lightning
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from trainer import get_trainer

recipe = get_trainer("fashion_mnist", sys.argv[1:])
opts, train, test = recipe.opts, *map(recipe.get_input_dataset, ("train", "test"))
recipe.data_spec = recipe.get_model_input_fun(train)
update = opts["model"]["parameter_update_py"]


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = recipe.init_model().to(memory_format=torch.channels_last)

    def training_step(self, batch):
        images, labels = batch
        images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)
        smoothing = opts["algorithms"][0]["smoothing"]
        return functional.cross_entropy(self.model(images / 255), labels, label_smoothing=smoothing)

    def configure_optimizers(self):
        optimizer = recipe.gen_optimizer_fun(self.model)
        steps = self.trainer.estimated_stepping_batches

        def share(step):
            rising = (step + 1) / (update["warmup"] * steps)
            return min(1, rising, (steps - step) / (update["schedule"]["decay"] * steps))

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


logging.disable(logging.WARNING)
torch.manual_seed(0)
task, sizes = Task(), opts["epoch_iter"]
loader = DataLoader(train, sizes["global_batch_size"], shuffle=True)
options = {"accelerator": "cpu", "barebones": True}
lightning.Trainer(max_epochs=sizes["num_epochs"], **options).fit(task, loader)
with torch.no_grad():
    scores = torch.cat([task.model.eval()(each / 255) for each in test.tensors[0].split(256)])
print(json.dumps({"accuracy": (scores.argmax(1) == test.tensors[1]).float().mean().item()}))
