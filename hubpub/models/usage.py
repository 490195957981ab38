"""What kind of model a checkpoint is, and the card's examples that load it, generate with it and serve it."""

import glob
import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import AdapterNeeds
from hubpub.render.card import listed
from hubpub.sources.checkpoints.model_files import MODULES, VALUE_HEAD, VOCABULARY
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG, CONFIG
from hubpub.targets.base import Target

ReadJson = Callable[[Member, str], dict[str, Any]]
_CAUSAL, _SEQ_2_SEQ, _VISION = "AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModelForImageTextToText"
_TEXT_TAG, _VISION_TAG = "text-generation", "image-text-to-text"
_PEFT_CLASSES = {
    "CAUSAL_LM": _CAUSAL,
    "SEQ_2_SEQ_LM": _SEQ_2_SEQ,
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
# By the end of the class's name.
_TAGS = {
    "ForCausalLM": _TEXT_TAG,
    "ForSeq2SeqLM": _TEXT_TAG,
    "ForImageTextToText": _VISION_TAG,
    "ForSequenceClassification": "text-classification",
    "RewardModel": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
    "ForImageClassification": "image-classification",
}
# The only values that vLLM's --max-lora-rank takes.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# vLLM refuses an adapter with one of these settings, or ignores the setting.
_NOT_PLAIN_LORA = (
    "use_dora",
    "modules_to_save",
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "trainable_token_indices",
)


@dataclass
class DescribedModel:
    """One checkpoint, as its files describe it."""

    member: Member
    read_json: ReadJson

    def has(self, pattern: re.Pattern[str] | str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.member.manifest.hashes)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.read_json(self.member, CONFIG)

    @cached_property
    def adapter(self) -> dict[str, Any] | None:
        return self.read_json(self.member, ADAPTER_CONFIG) if self.has(ADAPTER) else None

    @cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        return self.read_json(self.member, "tokenizer_config.json")

    @property
    def base(self) -> str | None:
        return self.member.manifest.base_model

    @property
    def needs(self) -> AdapterNeeds:
        return self.member.manifest.adapter or AdapterNeeds()

    @property
    def has_processor(self) -> bool:
        return self.has(r"\w*processor_config\.json")

    @property
    def has_tokenizer(self) -> bool:
        return self.has(VOCABULARY)

    @property
    def has_chat_template(self) -> bool:
        return self.has(r"chat_template\.(jinja|json)") or bool(self.tokenizer_config.get("chat_template"))

    @property
    def has_value_head(self) -> bool:
        return self.has(VALUE_HEAD)

    @property
    def is_sentence_model(self) -> bool:
        return self.has(MODULES)

    @property
    def has_remote_code(self) -> bool:
        return self.has(r".*\.py") or "--" in str(self.config.get("auto_map"))

    @property
    def sees_images(self) -> bool:
        return self.needs.is_multimodal or "vision_config" in self.config

    @cached_property
    def known_class(self) -> str | None:
        """The Auto class where one is sure to fit, or else the model's own."""
        name = self._recorded_class()
        if name.endswith(("ForConditionalGeneration", "ForVisionText2Text")) and self.sees_images:
            return _VISION
        if (
            name.endswith("ForConditionalGeneration")
            and self.config.get("is_encoder_decoder")
            and not self.has_processor
        ):
            return _SEQ_2_SEQ
        if name.endswith(("ForCausalLM", "LMHeadModel")):
            return _VISION if self.needs.is_multimodal else _CAUSAL
        return name if name.isidentifier() else None

    def _recorded_class(self) -> str:
        if self.adapter is not None:
            mapping = self.adapter.get("auto_mapping")
            recorded = mapping.get("base_model_class") if isinstance(mapping, dict) else None
            return _PEFT_CLASSES.get(str(self.adapter.get("task_type"))) or str(recorded or "")
        auto_map, own = self.config.get("auto_map"), listed(self.config.get("architectures"))
        offered = {name: str(code) for name, code in auto_map.items()} if isinstance(auto_map, dict) else {}
        # A fine-tuned classifier keeps its base model's `auto_map`, so the class that was saved comes first.
        names = sorted(
            (name for name in offered if "AutoModel" in name),
            key=lambda name: (offered[name].rpartition(".")[2] not in own, name != _CAUSAL, name == "AutoModel"),
        )
        return next(iter(names or own), "")

    @property
    def pipeline_tag(self) -> str | None:
        if self.is_sentence_model:
            return "sentence-similarity"
        names = [self.known_class or "", *listed(self.config.get("architectures"))]
        tag = next((tag for name in names for end, tag in _TAGS.items() if name.endswith(end)), None)
        return _VISION_TAG if tag == _TEXT_TAG and self.sees_images and self.has_processor else tag

    @property
    def generates(self) -> bool:
        return self.known_class in (_CAUSAL, _SEQ_2_SEQ, _VISION) and not self.is_sentence_model

    @property
    def is_encoder_decoder(self) -> bool:
        return self.known_class == _SEQ_2_SEQ or bool(self.config.get("is_encoder_decoder"))

    @property
    def preprocessor(self) -> str | None:
        """`processor` or `tokenizer`. It is the base model's if the checkpoint has neither."""
        if self.has_processor or (self.sees_images and self.base and not self.has_tokenizer):
            return "processor"
        return "tokenizer" if self.has_tokenizer or self.base else None

    @property
    def lora_rank(self) -> int | None:
        """The --max-lora-rank that serves the adapter, or None if vLLM cannot."""
        adapter = self.adapter or {}
        is_plain = adapter.get("peft_type") == "LORA" and adapter.get("bias") in (None, "none")
        if not is_plain or any(map(adapter.get, _NOT_PLAIN_LORA)) or self.needs.embedding_rows:
            return None
        return next((most for most in _LORA_RANKS if type(adapter.get("r")) is int and adapter["r"] <= most), None)

    @property
    def version_4_faults(self) -> list[str]:
        """What transformers 4 would do wrongly with files that version 5 saved."""
        parts = [part for part in (self.config, self.config.get("text_config")) if isinstance(part, dict)]
        usual = (None, {"rope_theta": 10000, "rope_type": "default"})
        faults = {
            "silently ignores `rope_parameters`": any(
                part.get("rope_parameters") not in usual and "rope_theta" not in part for part in parts
            ),
            "crashes on the tokenizer's `extra_special_tokens`": isinstance(
                self.tokenizer_config.get("extra_special_tokens"), list
            ),
        }
        return [fault for fault, applies in faults.items() if applies]


@dataclass
class UsageExample:
    """Where the card's readers find a checkpoint."""

    model: DescribedModel
    repo_id: str | None
    revision: str | None
    subfolder: str
    is_branch: bool
    # True for a root that has a collection's folders beside it.
    has_neighbours: bool

    @property
    def pattern(self) -> str:
        return f"{glob.escape(self.subfolder)}/*"

    @property
    def python_downloads(self) -> bool:
        """These loaders ignore `subfolder` for some of their files."""
        model = self.model
        return bool(self.repo_id and self.subfolder) and (model.is_sentence_model or model.has_remote_code)

    @property
    def vllm_commands(self) -> list[str]:
        model = self.model
        is_servable = model.adapter is None or (model.base and model.lora_rank)
        if not model.generates or model.is_encoder_decoder or not is_servable:
            return []
        revision = ["--revision", self.revision] if self.revision else []
        commands, where = [], [f"./{self.subfolder}"]
        # vLLM takes no subfolder, and no revision for an adapter. It would fetch the weights of every folder.
        if self.repo_id and (self.subfolder or self.has_neighbours or model.adapter is not None):
            folder = "-".join([self.repo_id.rpartition("/")[2], *revision[1:]])
            only = [f"--include={self.pattern}"] if self.subfolder else []
            only += ["--exclude=*/global_step_*"] if self.has_neighbours else []
            commands.append(["hf", "download", self.repo_id, *revision, *only, "--local-dir", folder])
            where = [f"./{folder}/{self.subfolder}".rstrip("/")]
        elif self.repo_id:
            where = [self.repo_id, *revision]
        if model.adapter is not None:
            # vLLM splits NAME=PATH at every `=`, and takes text with a comma as JSON.
            is_odd = set(where[0]) & set("=,")
            module = json.dumps({"name": "trained", "path": where[0]}) if is_odd else f"trained={where[0]}"
            lora = ["--enable-lora", "--max-lora-rank", str(model.lora_rank), "--lora-modules", module]
            where = [str(model.base), *lora, *(["--tokenizer", where[0]] if model.has_tokenizer else [])]
        elif model.base and not model.has_tokenizer:
            where += ["--tokenizer", model.base, *(["--tokenizer-revision", "main"] if where[1:] else [])]
        commands.append(["vllm", "serve", *where, *(["--trust-remote-code"] if model.has_remote_code else [])])
        # The empty quotes keep a name from imitating the card's block markers.
        return [shlex.join(command).replace("<!--", "<''!--") for command in commands]


def featured(members: Sequence[Member]) -> list[Member]:
    """The root's checkpoint, and the collection's best or else its latest."""

    def rank(member: Member) -> tuple[int, int]:
        choice = member.manifest.training.chosen_by if member.manifest.training else None
        return choice.last_step if choice else -1, member.entry.step or 0

    inner = [member for member in members if member.place != ROOT]
    return [member for member in members if member.place == ROOT] + ([max(inner, key=rank)] if inner else [])


def examples(members: Sequence[Member], read_json: ReadJson, target: Target) -> list[UsageExample]:
    found = []
    for member in featured(members):
        branch = (member.manifest.branch or None) if target.repo_id else None
        revision, subfolder = branch or target.revision, "" if branch else member.place
        has_neighbours = member.place == ROOT and len(members) > 1
        found.append(
            UsageExample(
                DescribedModel(member, read_json), target.repo_id, revision, subfolder, bool(branch), has_neighbours
            )
        )
    return found
