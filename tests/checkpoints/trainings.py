"""Trainer checkpoints with a history of one's choice."""

import json

from tests.checkpoints.models import BASE, copy
from tests.folders import write
from tests.generations.test_hyperparameters import save_arguments


def saved(run, step, history, arguments=None, **state):
    folder = copy(BASE, run / f"checkpoint-{step}")
    write(
        folder / "trainer_state.json",
        json.dumps({"global_step": step, "log_history": history, **state}, sort_keys=True),
    )
    if arguments:
        save_arguments(folder, **arguments)
    return folder
