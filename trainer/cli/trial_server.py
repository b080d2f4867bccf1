"""The program from which a sweep's trials are forked. It gives each the display of `run`."""

import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainer.studies.sweeps.order import Order

#: Only what any run imports. A library that one trial's stages need could change another's result.
_IMPORTED_ONCE = (
    "module_maps",
    "trainer.assembly.graft",
    "trainer.cli.progress",
    "trainer.studies.sweeps.order",
    "jinja2",
)


def _run_shown(order: "Order") -> None:
    from trainer.cli.display import show_log
    from trainer.cli.progress import ProgressDisplay

    show_log()
    with ProgressDisplay() as progress:
        order.run([progress])


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from trainer.studies.sweeps.forking import serve

    sys.exit(serve(Connection(int(sys.argv[1])), int(sys.argv[2]), _IMPORTED_ONCE, _run_shown))
