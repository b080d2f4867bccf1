"""The kinds of component, and what each must offer."""

from dataclasses import dataclass

#: The parameters after `self` of each method that a stage or an override can supply.
METHOD_PARAMETERS: dict[str, tuple[str, ...]] = {
    "get_input_dataset": ("split",),
    "get_model_input_fun": ("dataset",),
    "gen_input_builder_fun": ("dataset", "is_train"),
    "make_predictions": ("source",),
    "continue_text": ("prompt", "length", "temperature"),
    "init_model": (),
    "run_training_net": ("batches",),
    "fun_per_epoch_b4RunNet": ("epoch",),
    "fun_per_iter_b4RunNet": ("epoch", "epoch_iter"),
    "fun_per_iter_aftRunNet": ("epoch", "epoch_iter"),
    "fun_per_epoch_aftRunNet": ("epoch",),
    "export_model": (),
    "write_deployable": ("folder",),
    "gen_forward_pass_builder_fun": ("model", "is_train"),
    "gen_optimizer_fun": ("model",),
    "gen_param_update_builder_fun": ("model", "optimizer"),
    "gen_rendezvous_ctx": (),
    "check_output": (),
    "fun_conclude_operator": (),
    "assembleAllOutputs": (),
    "run_testing_net": ("split",),
    "checkpoint": (),
}


@dataclass(frozen=True)
class Kind:
    name: str
    #: Its folder in the built-in map.
    folder: str
    #: A stage is grafted onto the trainer; any other component is an object that is built.
    is_stage: bool = False
    #: The functions of a stage, or the methods of an object.
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    #: What the caller passes, for an object that may be a plain function.
    arguments: tuple[str, ...] = ()

    @property
    def with_article(self) -> str:
        noun = {"forward": "forward pass", "update": "parameter update"}.get(self.name, self.name)
        return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


_MODEL_HOOKS = (
    "run_training_net",
    "fun_per_epoch_b4RunNet",
    "fun_per_iter_b4RunNet",
    "fun_per_iter_aftRunNet",
    "fun_per_epoch_aftRunNet",
    "export_model",
    "write_deployable",
)
_OUTPUT_HOOKS = ("check_output", "fun_conclude_operator")
_INPUT_HOOKS = ("get_model_input_fun", "gen_input_builder_fun", "make_predictions", "continue_text")

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        Kind("input", "inputs", True, ("get_input_dataset",), _INPUT_HOOKS),
        Kind("model", "models", True, ("init_model",), _MODEL_HOOKS),
        Kind("forward", "forward_passes", True, ("gen_forward_pass_builder_fun",)),
        Kind("optimizer", "optimizers", True, ("gen_optimizer_fun",)),
        Kind("update", "parameter_updates", True, ("gen_param_update_builder_fun",)),
        Kind("rendezvous", "rendezvous", True, ("gen_rendezvous_ctx",)),
        Kind("output", "outputs", True, ("assembleAllOutputs",), _OUTPUT_HOOKS),
        Kind("override", "overrides", True),
        Kind("schedule", "schedules", arguments=("progress",)),
        Kind(
            "meter",
            "meters",
            required=("update", "merge", "compute"),
            arguments=("prediction", "target"),
        ),
        Kind("loss", "losses", arguments=("prediction", "target")),
        Kind("collator", "collators", arguments=("samples",)),
        Kind("algorithm", "algorithms"),
        Kind("callback", "callbacks"),
        Kind("trainer", "trainers", arguments=("config",)),
    )
}
