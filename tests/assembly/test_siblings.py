"""An edit is noticed on a resume, though the file is first imported inside a stage function."""

import pytest

from tests.opts.examples import tiny
from tests.support import write
from trainer import RunFolderError, get_trainer


@pytest.mark.parametrize(
    ("statement", "edited"),
    [
        ("import late", "late.py"),
        ("import late", "later.py"),
        ("__import__('importlib').import_module('later')", "later.py"),
        ("from kit import tool", "kit/tool.py"),
        ("from kit import tool", "kit/part.py"),
    ],
)
def test_an_edit_to_a_file_that_is_imported_late_is_refused(statement, edited):
    write("late.py", "def unused(): import later")
    write("kit/tool.py", "from . import part")
    for name in ("later.py", "kit/__init__.py", "kit/part.py", "demo.py"):
        write(name, "")
    write(
        "net.py",
        f"""
        from torch import nn
        def init_model(self):
            {statement}
            return nn.Sequential(nn.Flatten(), nn.Linear(256, 10))
        if __name__ == "__main__":
            import demo
        """,
    )
    opts = tiny(model={"model_name_py": "net.py"})
    result = get_trainer(opts).run()
    write("demo.py", "EDITED = True")
    assert get_trainer(opts).run() == result
    write(edited, "EDITED = True")
    with pytest.raises(RunFolderError, match=f"{edited} has changed"):
        get_trainer(opts).run()
