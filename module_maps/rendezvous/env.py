"""Meet where the environment says: as torchrun or srun set it, or MASTER_ADDR and MASTER_PORT."""

from trainer import BaseTrainer, Rendezvous


def gen_rendezvous_ctx(self: BaseTrainer) -> Rendezvous | None:
    return self.meeting.by_environment() if self.world_size > 1 else None
