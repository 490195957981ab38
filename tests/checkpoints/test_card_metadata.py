"""The card's licence and base models, and its validation before any slow work."""

import pytest

import hubpub
from hubpub import InputError, push_checkpoint
from hubpub.render.card import Card
from tests.checkpoints.models import BASE, RUN_A, RUN_B, TOKEN
from tests.generations.logs import train, write_run

REPO = "lab/model"
OURS = {"library_name": "transformers", "pipeline_tag": "text-generation"}
URL = "https://example.org/terms"


def metadata(folder):
    return Card.parse((folder / "README.md").read_bytes()).metadata


def on_hub(hub):
    return Card.parse(hub.repo(REPO).read("README.md")).metadata


def edit_card(folder, **keys):
    (folder / "README.md").write_bytes(Card.parse((folder / "README.md").read_bytes()).updated(keys))


@pytest.fixture
def terms(tmp_path):
    (tmp_path / "terms.txt").write_text("For research only.\n")
    return tmp_path / "terms.txt"


@pytest.fixture
def unread(monkeypatch):
    monkeypatch.setattr("hubpub.models.incoming.IncomingCheckpoint.inspect", lambda _: pytest.fail("read the weights"))


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize("target", ["folder", "new repo", "existing repo"])
def test_a_mistyped_licence_fails_before_the_weights_are_read(cli, hub, out, unread, target, dry_run):
    if target == "existing repo":
        hub.create(REPO, "model")
    where = ["--to-dir", out] if target == "folder" else ["--repo-id", REPO]
    done = cli("push-checkpoint", BASE, *where, "--license", "apache2", *dry_run)
    assert done.code == 2 and "Did you mean `apache-2.0`?" in " ".join(done.err.split())
    assert not out.exists() and not hub.seen("create", "preupload") and bool(hub.requests) == (target != "folder")


def test_the_hub_judges_an_id_that_is_newer_than_hubpub(hub):
    hub.licences.add("acme-2.0")
    push_checkpoint(BASE, repo_id=REPO, license="acme-2.0")
    assert on_hub(hub)["license"] == "acme-2.0"


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_fault_in_the_owners_metadata_shows_before_the_weights_are_read(hub, unread, dry_run):
    hub.create(REPO, "model", {"README.md": b"---\nlicense_name: My Terms\n---\n"})
    with pytest.raises(InputError, match=r"refuses the metadata.*license_name"):
        push_checkpoint(BASE, repo_id=REPO, dry_run=dry_run)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_datasets_card_is_judged_before_any_upload(hub, tmp_path, dry_run):
    hub.create("lab/runs", contents={"README.md": b"---\nlicense: apache2\n---\n"})
    write_run(tmp_path / "run", train([1]))
    with pytest.raises(InputError, match="refuses the metadata"):
        hubpub.push_generations(tmp_path / "run", repo_id="lab/runs", dry_run=dry_run)
    assert not hub.seen("preupload", "batch")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--license", "other"], "needs a name"),
        (["--license", "other", "--license-link", URL], "needs a name"),
        (["--license", "Apache 2"], "`apache-2.0`"),
        (["--license-name", "My Terms"], "only letters"),
        (["--license", "mit", "--license-name", "acme"], "has no id"),
        (["--license-name", "acme", "--license-link", "/home/me/terms.txt"], "https URL"),
        (["--license-name", "acme", "--license-link", f"{URL}?token={TOKEN}"], "secret"),
    ],
)
def test_bad_licence_options_write_nothing(cli, out, unread, flags, said):
    done = cli("push-checkpoint", BASE, "--to-dir", out, *flags)
    assert done.code == 2 and said in " ".join(done.err.split()) and TOKEN not in done.err and not out.exists()


def test_a_licence_of_ones_own_is_named_and_kept_until_another_is_given(cli, hub):
    flags = ["--license", "other", "--license-name", "Acme-1.0", "--license-link", URL]
    assert cli("push-checkpoint", BASE, "--repo-id", REPO, *flags).code == 0
    assert on_hub(hub) == OURS | {"license": "other", "license_name": "acme-1.0", "license_link": URL}
    assert not push_checkpoint(BASE, repo_id=REPO).changed
    assert not push_checkpoint(BASE, repo_id=REPO, license="other").changed
    push_checkpoint(BASE, repo_id=REPO, license_name="acme-2.0")
    assert on_hub(hub) == OURS | {"license": "other", "license_name": "acme-2.0"}
    push_checkpoint(BASE, repo_id=REPO, license="mit")
    assert on_hub(hub) == OURS | {"license": "mit"}


def test_a_licence_file_gives_the_name_and_the_link(out, terms):
    result = push_checkpoint(BASE, to_dir=out, license="other", license_file=terms)
    assert metadata(out) == OURS | {"license": "other", "license_name": "custom", "license_link": "LICENSE"}
    assert any("--license-name" in note for note in result.notes)
    assert not push_checkpoint(BASE, to_dir=out, license="other", license_file=terms).changed


def test_a_collection_links_to_a_licence_file_that_is_there(hub, terms):
    push_checkpoint(RUN_A, repo_id=REPO, license_name="acme", license_file=terms)
    path = on_hub(hub)["license_link"].removeprefix(f"{hub.url}/{REPO}/resolve/main/")
    assert hub.repo(REPO).read(path) == terms.read_bytes()


@pytest.mark.parametrize(("licence", "advice"), [("other", "--license-name"), ("apache2", "`apache-2.0`")])
def test_a_push_whose_licence_an_earlier_version_took_can_be_repeated(out, licence, advice):
    push_checkpoint(BASE, to_dir=out)
    edit_card(out, license=licence)
    result = push_checkpoint(BASE, to_dir=out, license=licence)
    assert not result.changed and any(advice in note for note in result.notes)


def test_several_base_models_are_not_declared_as_a_merge(out):
    push_checkpoint(RUN_A, to_dir=out, base_model="lab/one")
    push_checkpoint(RUN_B, to_dir=out, base_model="lab/two")
    card = (out / "README.md").read_text()
    assert metadata(out) == OURS and "[lab/one]" in card and "[lab/two]" in card
    edit_card(out, base_model=["lab/one", "lab/two"])  # As hubpub 0.1 wrote it.
    assert push_checkpoint(RUN_B, to_dir=out, base_model="lab/two").updated == ("README.md",)
    assert (out / "README.md").read_text() == card
    edit_card(out, base_model=["lab/one", "lab/two"], base_model_relation="merge")
    assert not push_checkpoint(RUN_B, to_dir=out, base_model="lab/two").changed
