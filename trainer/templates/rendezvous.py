"""Meets the other ranks as the launcher's environment variables say."""

from trainer import BaseTrainer, Rendezvous


def gen_rendezvous_ctx(self: BaseTrainer) -> Rendezvous | None:
    """For a store of your own, return `self.meeting.through(make_store)`."""
    return self.meeting.by_environment() if self.world_size > 1 else None
