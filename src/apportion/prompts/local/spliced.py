"""Vision-language models to which an image is just a run of embeddings.

Each distinct image is encoded once, and each of its vectors gets a token id of its own beyond the
vocabulary. The model then is a language model: prompts that begin with the same image share it in
the prefix tree, and neither the processor nor the vision tower sees it again.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from apportion.errors import InputError
from apportion.game import Ints
from apportion.prompts.backend import Observations, Observer, Request, Task
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.network import private_view
from apportion.prompts.local.singly import sharing_media
from apportion.prompts.local.vision import Seeing, VisionEncoder
from apportion.prompts.media.medium import Medium

# The tests compare each of these with plain passes.
SPLICEABLE = ("idefics3", "llava")
FIRST_ID = 1 << 24
# The vectors of the images that were used longest ago are dropped beyond this.
KEPT_BYTES = 1 << 29


class Encoded(NamedTuple):
    ids: Ints  # what stands in for the image's mark: its vectors' ids, and tokens around them
    first: int  # the id of the first vector
    vectors: Any


class SplicingEncoder(VisionEncoder):
    def __init__(self, model: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._model, self._next_id = private_view(model), FIRST_ID
        self.images: OrderedDict[str, Encoded] = OrderedDict()

    def encode(self, variants: Sequence[Variant], extra: int = 0) -> list[Tokens]:
        spliced = []
        for variant, (ids, _) in zip(variants, super().encode(variants), strict=True):
            media, mark = variant.conversation.media, self._model.config.image_token_id
            marks = np.flatnonzero(ids == mark)
            if len(marks) != len(media):
                raise InputError(
                    f"The prompt has {len(media)} image(s) and {len(marks)} image token(s). Keep "
                    f"{self.processor.image_token!r} out of the text, and images in user messages."
                )
            head, *tails = np.split(ids, marks)
            runs = [
                np.append(self._encoded(medium).ids, tail[1:])
                for medium, tail in zip(media, tails, strict=True)
            ]
            spliced.append(Tokens.of(np.concatenate([head, *runs]).tolist()))
        self.check_fits(max(len(tokens.ids) for tokens in spliced), extra)
        return spliced

    def make_room(self) -> None:
        size = sum(image.vectors.nbytes for image in self.images.values())
        while size > KEPT_BYTES:
            size -= self.images.popitem(last=False)[1].vectors.nbytes

    @torch.inference_mode()
    def _encoded(self, image: Medium) -> Encoded:
        if image.key not in self.images:
            model, inputs = self._model, self.process(self.processor.image_token, [image])
            ids = inputs["input_ids"][0].numpy().copy()
            inputs = inputs.to(model.device, model.dtype)
            pixels = {name: inputs[name] for name in inputs if name.startswith(("pixel", "image"))}
            features = model.get_image_features(**pixels, return_dict=True).pooler_output
            vectors = torch.cat([rows.flatten(0, -2) for rows in features])
            ids[ids == model.config.image_token_id] = self._next_id + np.arange(len(vectors))
            self.images[image.key] = Encoded(ids, self._next_id, vectors)
            self._next_id += len(vectors)
        self.images.move_to_end(image.key)
        return self.images[image.key]


class SplicedVision(Seeing):
    encoder: SplicingEncoder

    def __init__(self, model: Any, encoder: SplicingEncoder) -> None:
        view = private_view(model)
        view.set_input_embeddings(_Embeddings(view.get_input_embeddings(), encoder.images))
        super().__init__(view, encoder)

    def observer(self, request: Request, task: Task) -> Observer:
        as_text = super().observer(request, task)

        def observe(variants: Sequence[Variant]) -> Observations:
            # An image at a time, so that what it cost is archived before the next is encoded.
            for places in sharing_media(variants):
                self.encoder.make_room()
                for group in as_text([variants[place] for place in places]):
                    yield [(places[index], record) for index, record in group]

        return observe


class _Embeddings(torch.nn.Module):
    """The model's own embeddings, and beyond them the vectors of encoded images."""

    def __init__(self, words: Any, images: OrderedDict[str, Encoded]) -> None:
        super().__init__()
        self.words, self.images = words, images

    def forward(self, ids: Any) -> Any:
        waiting = ids >= FIRST_ID
        embedded = self.words(ids.masked_fill(waiting, 0))
        for _, first, vectors in reversed(self.images.values()):  # the latest used come first
            if not waiting.any():
                break
            own = (first <= ids) & (ids < first + len(vectors))
            embedded[own] = vectors[ids[own] - first].to(embedded)
            waiting &= ~own
        return embedded
