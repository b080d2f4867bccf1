"""Meet at `port` of `host`, which is the host of rank 0."""

from typing import Annotated

from pydantic import Field

from trainer import BaseTrainer, Rendezvous


def gen_rendezvous_ctx(
    self: BaseTrainer,
    *,
    host: str = "127.0.0.1",
    port: Annotated[int, Field(ge=1, le=65535)] = 29500,
) -> Rendezvous | None:
    return self.meeting.at(host, port) if self.world_size > 1 else None
