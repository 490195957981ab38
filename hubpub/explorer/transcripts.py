"""A group of rollouts as the page shows it: turns, images and other fields. What they all share is given once."""

import base64
import io
import json
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from hubpub.dataset.examples import ASKING_ROLES, sides, text_columns
from hubpub.explorer.encoding import Document
from hubpub.formats.images import IMAGE_FORMATS
from hubpub.metrics.generation_rows import GROUND_TRUTH
from hubpub.render.turns import RESULT, Turn, turns_of
from hubpub.run import MODE, STEP, Row, is_image
from hubpub.tables.schema import LINEAGE

IMAGE_PIXELS = 768
_LOSSLESS_PIXELS = 256
_NOT_SHOWN = (STEP, MODE, *LINEAGE)
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,([A-Za-z0-9+/]+)=*")


def group_transcript(
    rollouts: Sequence[Sequence[Row]], scored: Sequence[Collection[str]], truths: Collection[str]
) -> Document:
    """Each rollout has a row for each turn. `scored` has its columns that are shown as scores already."""
    shown = [_transcript(rows, scores) for rows, scores in zip(rollouts, scored, strict=True)]
    first = shown[0]
    shared = {part: first[part] for part in ("prompt", "images") if all(one[part] == first[part] for one in shown)}
    common = {
        name: text for name, text in first["fields"].items() if all(one["fields"].get(name) == text for one in shown)
    }
    for one in shown:
        one |= {part: [] for part in shared}
        one["fields"] = [pair for pair in one["fields"].items() if pair[0] not in common]
    truths = [name for name in common if name in truths]
    return {
        "prompt": shared.get("prompt", []),
        "images": shared.get("images", []),
        "truths": [("ground truth" if GROUND_TRUTH.fullmatch(name) else name, common[name]) for name in truths],
        "fields": [pair for pair in common.items() if pair[0] not in truths],
        "rollouts": shown,
    }


def _transcript(logged: Sequence[Row], scored: Collection[str]) -> Document:
    images: list[bytes | str] = []
    rows = [_without_images(row, images) for row in logged]
    prompt, answer = sides(rows[0])
    length = _characters(answer)
    for row in rows[1:]:
        asked, answered = sides(row)
        # A turn's prompt may repeat the conversation so far.
        earlier = zip(asked, [*prompt, *answer], strict=False)
        repeated = sum(1 for _ in takewhile(lambda pair: pair[0].text == pair[1].text, earlier))
        answer += [*(turn._replace(label=turn.label or "prompt") for turn in asked[repeated:]), *answered]
        length += _characters(answered)
    fields = {}
    texts = text_columns([name for name, value in rows[0].items() if value is not None])
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row[name] for row in rows if row.get(name) is not None]
        is_shown = name in (*_NOT_SHOWN, *scored) or (name in texts and all(map(_is_all_in_turns, values)))
        if values and not is_shown:
            fields[name] = _text(values[0] if len(set(map(_text, values))) == 1 else values)
    addresses = [_data_url(image) for image in (images if len(rows) == 1 else dict.fromkeys(images))]
    return {"prompt": prompt, "answer": answer, "images": addresses, "fields": fields, "length": length}


def _without_images(value: Any, images: list[bytes | str]) -> Any:
    """The value with a mark in place of each image, which goes to `images` as its bytes or as base64."""
    if is_image(value):
        images.append(value["bytes"])
        return "[image]"
    if type(value) is dict:
        return {key: _without_images(item, images) for key, item in value.items()}
    if type(value) is list:
        return [_without_images(item, images) for item in value]
    if type(value) is str and "data:image/" in value:
        images += _DATA_URL.findall(value)
        return _DATA_URL.sub("[image]", value)
    return value


def _characters(turns: list[Turn]) -> int:
    """Of what the model wrote."""
    return sum(len(turn.text) for turn in turns if turn.kind != RESULT and turn.label not in ASKING_ROLES)


def _is_all_in_turns(cell: Any) -> bool:
    """Messages may have keys that turns do not show. They are then among the fields too, as logged."""
    if type(cell) is list:
        return all(
            type(one) is dict and one.keys() == {"role", "content"} and type(one["content"]) is str for one in cell
        )
    return [turn.text for turn in turns_of(cell)] == [cell]


def _text(value: Any) -> str:
    """JavaScript would round a large integer, and has no NaN in JSON."""
    return value if type(value) is str else json.dumps(value, ensure_ascii=False, default=str)


@lru_cache(maxsize=8)
def _data_url(content: bytes | str) -> str | None:
    """Scaled down, and in a format that every browser shows. None if it is no image."""
    from PIL import Image, ImageOps

    try:
        file = io.BytesIO(content if isinstance(content, bytes) else base64.b64decode(f"{content}=="))
        image = ImageOps.exif_transpose(Image.open(file, formats=IMAGE_FORMATS))
        image.thumbnail((IMAGE_PIXELS, IMAGE_PIXELS))
        encoded = io.BytesIO()
        image.convert("RGBA").save(encoded, "WEBP", lossless=max(image.size) <= _LOSSLESS_PIXELS, method=0)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
