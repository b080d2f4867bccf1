"""The types of algorithms' options."""

from typing import Annotated

from pydantic import Field

#: More than nothing, and less than all.
Share = Annotated[float, Field(gt=0, lt=1)]
#: More than nothing, up to all.
ShareOrAll = Annotated[float, Field(gt=0, le=1)]
