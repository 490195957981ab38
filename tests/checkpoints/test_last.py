"""Which weights are picked. Each file gets the time at which a training would have written it, or a copy's."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import hubpub
from hubpub import InputError, push_checkpoint
from tests import DATA
from tests.checkpoints.models import BASE, EMBEDDING, TRL, add_tensors, copy, edit_json, read, refused
from tests.folders import write
from tests.sync.jobs import statuses, table

pytestmark = pytest.mark.slow
NORM = "model.norm.weight"
ARGUMENTS = DATA / "trl-arguments"


class Training:
    """Writes what a Trainer writes. A model's norm holds `mark + step`, which shows whose weights were published."""

    clock = 1_700_000_000

    def __init__(self, folder, mark=0, max_steps=10, arguments=None, resumes=(None, 0), **facts):
        self.folder, self.mark, self.arguments = folder, mark, arguments
        self.facts = {"max_steps": max_steps, "save_steps": 4, **facts}
        self.parent, self.first = resumes

    def row(self, step):
        return self.parent.row(step) if step <= self.first else {"step": step, "loss": 1 / (self.mark + step)}

    def model(self, step, place=""):
        folder = self.folder / place
        shutil.copytree(BASE, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        add_tensors(folder, {NORM: np.full(32, self.mark + step, np.float32)})
        if self.arguments:
            shutil.copyfile(ARGUMENTS / f"{self.arguments}.bin", folder / "training_args.bin")
        return self.stamp(path for path in folder.iterdir() if path.is_file() and path.name != "trainer_state.json")

    def state(self, step, place=""):
        state = self.facts | {"global_step": step, "log_history": [self.row(at) for at in range(1, step + 1)]}
        write(path := self.folder / place / "trainer_state.json", json.dumps(state))
        return self.stamp([path], pause=0.01)

    def save(self, *steps):
        for step in steps:
            self.model(step, f"checkpoint-{step}").state(step, f"checkpoint-{step}")
        return self

    def stamp(self, paths, pause=60):
        Training.clock += pause
        for path in paths:
            os.utime(path, (Training.clock,) * 2)
        return self


def lose_times(folder, reverse=False, seconds_apart=0.001):
    for number, path in enumerate(sorted(folder.rglob("*"), reverse=reverse)):
        os.utime(path, (1_900_000_000 + number * seconds_apart,) * 2)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(params=["kept", "copied", "copied backwards"])
def times(request):
    return lambda folder: request.param == "kept" or lose_times(folder, reverse="backwards" in request.param)


def last(run, out, **flags):
    """The published step, and the mark in the published weights."""
    (one,) = push_checkpoint(run, to_dir=out, steps="last", **flags).checkpoints
    return one.step, load_file(out / one.path / "model.safetensors")[NORM][0]


def synced(run, **keys):
    write(config := run.parent / "sync.toml", table("checkpoints", run.name, **keys))
    return hubpub.sync(config)


@pytest.mark.parametrize("place", ["", "final"])
def test_a_final_model_without_a_step_goes_to_the_root_only(run, out, place, times):
    Training(run, arguments="10-steps").save(4, 8).model(10, place)
    times(run)
    assert "--step N" in (message := refused(run, out, steps="last")) and "--layout root" in message
    assert [item.status for item in synced(run, steps="last").items] == ["failed"]
    assert last(run, out, layout="root") == (None, 10)
    assert last(run, out / "named", step=10) == (10, 10) and (out / "named/run/global_step_10").is_dir()


@pytest.mark.parametrize("layout", ["root", "auto"])
def test_a_tracker_gives_the_final_models_step(run, out, layout, times):
    copy(TRL / "trl-inplace", run)
    shutil.rmtree(run / "checkpoint-10")
    (run / "trainer_state.json").unlink()
    times(run)
    (one,) = push_checkpoint(run, to_dir=out, steps="last", layout=layout).checkpoints
    assert one.step == 10
    assert (out / one.path / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("place", ["", "final", "my-policy"])
@pytest.mark.parametrize("saves", [(), (4, 8)])
def test_the_callbacks_state_gives_the_step_of_a_model_saved_after_it(run, place, saves):
    Training(run).save(*saves).state(10, "logs").model(10, place)
    assert statuses(synced(run)) == {f"run@{step}": "published" for step in (*saves, 10)}
    assert statuses(synced(run, steps="last")) == {"run@10": "unchanged"}


def test_save_state_gives_the_step_of_a_model_in_a_subfolder(run, out, times):
    Training(run, arguments="10-steps").save(8).model(10, "final").state(10).stamp([run / "trainer_state.json"])
    times(run)
    assert last(run, out) == (10, 10)
    assert push_checkpoint(run / "final", to_dir=out).checkpoints[0].status == "unchanged"


@pytest.mark.parametrize("saves", [(), (4, 8)])
def test_an_earlier_trainings_model_does_not_get_the_states_step(run, saves):
    Training(run, arguments="10-steps").model(10)
    Training(run, 100, arguments="10-steps").save(*saves).state(10, "logs").stamp([run / "logs/trainer_state.json"])
    assert not any(item.step == 10 for steps in ("all", "last") for item in synced(run, steps=steps).items)


def test_a_later_trainings_model_does_not_get_the_states_step(run, out):
    Training(run).state(10, "logs")
    Training(run, 100, 6, "6-steps").model(6)
    assert last(run, out, layout="root") == (None, 106)


def test_a_model_saved_over_an_old_state_does_not_get_its_step(run, out, times):
    Training(run, 100, 16).save(4, 16).model(16).state(16)
    Training(run, 0, 6, "6-steps").save(4, 6).model(6)
    times(run)
    assert last(run, out, layout="root") == (6, 6)


def test_a_model_from_before_a_resume_is_not_the_last(run, out):
    first = Training(run, max_steps=6, arguments="6-steps").save(4).model(6)
    Training(run, 100, arguments="10-steps", resumes=(first, 4)).save(8)
    assert last(run, out, layout="root") == (8, 108)
    lose_times(run)
    assert "may be the final model" in refused(run, out / "copy", steps="last", layout="root")


def test_equal_weights_show_a_stale_model_in_a_copy(run, out, times):
    first = Training(run, max_steps=8).save(4, 8).model(8)
    Training(run, 100, 16, resumes=(first, 8)).save(12)
    times(run)
    assert last(run, out, layout="root") == (12, 112)


def test_a_model_unlike_the_closing_checkpoint_is_not_taken_from_a_copy(run, out):
    Training(run, 100, arguments="10-steps").model(10)
    Training(run, arguments="10-steps").save(8, 10)
    assert last(run, out, layout="root") == (10, 10)
    lose_times(run)
    assert "may be the final model" in refused(run, out / "copy", steps="last", layout="root")


def test_a_slow_copy_does_not_make_the_final_model_look_old(run, out):
    Training(run, arguments="10-steps").save(4, 8).model(10)
    lose_times(run, reverse=True, seconds_apart=30)
    assert last(run, out, layout="root") == (None, 10)


def test_the_best_weights_that_were_loaded_at_the_end_keep_their_step(run, out, times):
    training = Training(run, max_steps=12, arguments="load-best", best_model_checkpoint="run/checkpoint-4")
    training.save(4).state(12, "logs").model(4).state(12)
    times(run)
    assert last(run, out, layout="root") == (4, 4)
    assert statuses(synced(run)) == {"run@4": "published"}


@pytest.mark.parametrize("name", ["best", "ref_model", "merged"])
def test_other_models_in_the_folder_are_not_the_final_one(run, out, name):
    Training(run).save(8, 10).model(3, name)
    assert last(run, out, layout="root") == (10, 10)


def test_a_copys_order_of_files_does_not_make_an_old_model_final(run, out):
    Training(run, 100).model(3)
    Training(run).save(4, 8)
    assert last(run, out, layout="root") == (8, 8)
    lose_times(run)
    assert "may be the final model" in refused(run, out / "copy", steps="last", layout="root")


def test_a_subfolder_of_another_name_needs_evidence(run, out, times):
    Training(run).save(4, 8).model(3, "sft")
    times(run)
    assert "sft: may be the final model" in refused(run, out, steps="last", layout="root")


@pytest.mark.parametrize("arguments", [None, "load-best"])
def test_a_retrainings_only_model_does_not_become_the_earlier_checkpoint(run, out, arguments):
    Training(run, max_steps=8, arguments=arguments, best_model_checkpoint="run/checkpoint-8").save(4, 8)
    Training(run, 100).model(3, "final")
    add_tensors(run / "final", {"lm_head.weight": load_file(BASE / "model.safetensors")[EMBEDDING]})
    assert "--step N" in refused(run, out, steps="last")
    assert last(run, out, layout="root") == (None, 103)


def test_of_two_final_models_only_a_trainers_later_one_is_taken(run, out):
    Training(run, arguments="10-steps").save(10).model(10)
    Training(run, 100, 6, "6-steps").model(6, "final")
    assert last(run, out, layout="root") == (None, 106)
    lose_times(run)
    assert "each may be the final model" in refused(run, out / "copy", steps="last", layout="root")


def test_a_second_stages_model_does_not_get_the_callbacks_step(run):
    Training(run, arguments="10-steps").state(10, "logs").model(10, "sft")
    Training(run, 100).model(3, "final")
    assert "published" not in {item.status for item in synced(run).items}


def test_trainings_that_logged_no_row_are_not_taken_for_one(run, out):
    for training, step in ((Training(run, 100, 8), 8), (Training(run, 0, 4), 4)):
        training.save(step)
        edit_json(state := run / f"checkpoint-{step}/trainer_state.json", log_history=[])
        training.stamp([state])
    assert last(run, out) == (4, 4)
    lose_times(run)
    assert "different trainings" in refused(run, out / "copy", steps="last")


def test_a_shorter_retraining_has_the_last_step(run, out, times):
    Training(run, 100, 16).save(4, 8, 12, 16).model(16).state(16)
    Training(run, 0, 6).save(4, 6)
    times(run)
    assert last(run, out) == (6, 6)
    assert statuses(synced(run, steps="last")) == {"run@6": "published"}


def test_a_resume_from_an_earlier_checkpoint_has_the_last_step(run, out, times):
    first = Training(run, max_steps=16).save(4, 8, 12, 16)
    Training(run, 100, 16, resumes=(first, 4)).save(8)
    times(run)
    assert last(run, out) == (8, 108)


def test_a_longer_retraining_has_the_last_step(run, out, times):
    Training(run, 100, 6).save(4, 6)
    Training(run, 0, 12).save(4, 8, 12)
    times(run)
    assert last(run, out) == (12, 12)


def test_trainings_that_only_times_tell_apart(run, out):
    Training(run, 100, 16).save(16)
    Training(run, 0, 6).save(6)
    assert last(run, out) == (6, 6)
    lose_times(run)
    assert "different trainings" in refused(run, out / "copy", steps="last")


def test_verls_marker_names_the_last_step(run, out, times):
    Training(run, 100).model(40, "global_step_40/actor/huggingface")
    Training(run).model(20, "global_step_20/actor/huggingface")
    write(run / "latest_checkpointed_iteration.txt", "20")
    times(run)
    assert last(run, out) == (20, 20)


def test_exports_made_out_of_order_are_not_taken_for_a_retraining(run, out):
    Training(run).model(40, "global_step_40").model(20, "global_step_20")
    assert "--steps N" in refused(run, out, steps="last")


def test_openrlhf_has_a_best_save_and_a_last(run, out):
    Training(run, 100).model(30, "global_step30_hf")
    Training(run).model(10, "global_step10_hf").model(15, "best_global_step15_hf").model(20, "global_step20_hf")
    assert last(run, out) == (20, 20)
    assert [one.path for one in push_checkpoint(run, to_dir=out, steps="best").checkpoints] == ["run/global_step_15"]
    assert list(statuses(synced(run))) == ["run@10", "run@15", "run@20", "run@30"]


def test_a_distributed_save_waits_for_its_metadata(run, out):
    for step in (2, 4):
        copy(DATA / "raw/dcp-accelerate/run/checkpoint-70", run / f"checkpoints/step_{step}")
    (run / "checkpoints/step_4/pytorch_model_fsdp_0/.metadata").unlink()
    assert statuses(synced(run)) == {"run@2": "published", "run@4": "skipped"}
    result = push_checkpoint(run, to_dir=out)
    assert [one.step for one in result.checkpoints] == [2] and "still being written" in " ".join(result.notes)
    for path in run.rglob("*"):
        os.utime(path, (0, 0))
    assert statuses(synced(run))["run@4"] == "failed"


@pytest.fixture
def actor(run):
    actor = copy(DATA / "raw/verl-lora/run", run) / "global_step_20/actor"
    shutil.copyfile(BASE / "model.safetensors", actor / "huggingface/model.safetensors")
    return actor


@pytest.mark.parametrize("given", ["../..", "..", ".", "huggingface"])
@pytest.mark.parametrize("trained", ["shards", "lora_adapter"])
def test_a_lora_steps_trained_weights_go_out_and_not_its_base(actor, out, given, trained):
    if trained == "lora_adapter":
        copy(TRL / "trl-lora/checkpoint-8", actor / "lora_adapter")
        for shard in actor.glob("*.pt"):
            shard.unlink()
    (one,) = push_checkpoint((actor / given).resolve(), to_dir=out, base_model="lab/base").checkpoints
    assert one.step == 20 and [path.name for path in out.rglob("*.safetensors")] == ["adapter_model.safetensors"]
    assert read(out / one.path / "adapter_config.json")["peft_type"] == "LORA"


def test_lora_shards_are_known_without_verls_record(actor, out):
    (actor / "lora_train_meta.json").unlink()
    assert "alpha" in refused(actor, out, base_model="lab/base")


@pytest.mark.parametrize("given", ["../..", ".", "huggingface"])
def test_a_lora_steps_base_alone_is_refused(actor, out, given):
    for shard in actor.glob("*.pt"):
        shard.unlink()
    assert "untrained base" in refused((actor / given).resolve(), out)


def test_a_link_does_not_hide_a_lora_steps_base(actor, run, out):
    (run / "final").symlink_to(actor / "huggingface")
    for path in (run, run / "final"):
        push_checkpoint(path, to_dir=out, base_model="lab/base")
        assert [path.name for path in out.rglob("*.safetensors")] == ["adapter_model.safetensors"]


@pytest.mark.parametrize("url", ["s3://key:secret@bucket/run", "az://key:secret@container/run"])
def test_an_unsupported_url_is_named(run, out, url):
    for push in (push_checkpoint, hubpub.push_generations):
        with pytest.raises(InputError, match=f"{url[:5]} paths are not supported") as raised:
            push(url, to_dir=out)
        assert "secret" not in str(raised.value)
    for text in (table("checkpoints", url), table("generations", f"{url}/*"), table("checkpoints", to_dir=url)):
        write(config := run / "sync.toml", text)
        with pytest.raises(InputError, match=r"line \d.* paths are not supported"):
            hubpub.sync(config)
