"""`python -m trainer` is `modmap`, for launchers that want a module: `torchrun -m trainer run`."""

from trainer.cli.main import main

main(prog_name="modmap")
