"""The `evaluations` key of a [[checkpoints]] table."""

from hubpub import sync, verify
from tests.evaluations.test_model_card import AT_8, AT_16, BASE, EIGHT, SIXTEEN, evaluate, indexed, table, trained
from tests.generations.conftest import quick_curves  # noqa: F401

TABLE = '[[checkpoints]]\npaths = ["outputs/*"]\nevaluations = "evals"\nbase_model = "lab/base"\n'


def test_scores_follow_the_published_weights(tmp_path):
    config, card = tmp_path / "hubpub.toml", tmp_path / "all/README.md"
    config.write_text(f'{TABLE}to_dir = "all"\n{TABLE}to_dir = "best"\nbest_by = "sums"\n')
    for step in (8, 16):
        trained(tmp_path / "outputs/grpo", step)
    assert sync(config).exit_code == 0 and indexed(card) == {} and not (tmp_path / "best").exists()
    for model, scores in (("lab/base", BASE), (AT_8, EIGHT), (AT_16, SIXTEEN)):
        evaluate(tmp_path, model, scores)
    result = sync(config)
    assert result.exit_code == 0 and not any(path.endswith(".safetensors") for path in result.targets[0].updated)
    assert [row["Difference"] for row in table(card).values()] == ["", "+0.500", "+0.250"]
    assert indexed(tmp_path / "best/README.md") == {("sums", "acc (grpo/global_step_8)"): 0.75}
    assert "optimistic" in (tmp_path / "best/README.md").read_text()
    assert not sync(config).changed and verify(tmp_path / "all").ok
