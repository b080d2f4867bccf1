# A GAN that draws Fashion-MNIST's clothes. For a local copy: input.folder=FOLDER
input:
  input_name_py: idx_images/fashion_mnist
model:
  model_name_py: dcgan
  forward_pass_py: adversarial
  optimizer_py: {name: adam, lr: 5e-4, betas: [0.5, 0.999]}
epoch_iter: {num_epochs: 3, global_batch_size: 128}
output:
  gen_output_py: image_sample
