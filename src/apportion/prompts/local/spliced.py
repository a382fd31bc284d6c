"""Vision-language models to which an image is just a run of embeddings.

Each distinct image is encoded once, and each of its vectors gets a token id of its own beyond the
vocabulary. The model then is a language model: prompts that begin with the same image share it in
the prefix tree, and neither the processor nor the vision tower sees it again.
"""

from collections import OrderedDict
from collections.abc import Callable, Reversible, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from apportion.errors import InputError
from apportion.game import Ints
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.network import device_of
from apportion.prompts.media.medium import Medium

if TYPE_CHECKING:
    from apportion.prompts.local.vision import VisionEncoder

# The tests compare each of these with plain passes.
SPLICEABLE = ("idefics3", "llava")
FIRST_ID = 1 << 24
# The vectors of the images that were used longest ago are dropped beyond this.
KEPT_BYTES = 1 << 29


class EncodedImage(NamedTuple):
    ids: Ints  # what stands in for the image's mark: its vectors' ids, and tokens around them
    first: int  # the id of the first vector
    vectors: Any


class ImageSplicer:
    def __init__(self, encoder: "VisionEncoder") -> None:
        self._encoder, self._next_id = encoder, FIRST_ID
        self.images: OrderedDict[str, EncodedImage] = OrderedDict()

    def attach(self, view: Any) -> Callable[[Sequence[Variant], int], list[Tokens]]:
        """Let a private view read the ids of image vectors. Gives the function that makes them."""
        view.set_input_embeddings(_Embeddings(view.get_input_embeddings(), self.images.values()))
        return partial(self._encode, view)

    def _encode(self, model: Any, variants: Sequence[Variant], extra: int) -> list[Tokens]:
        """The variants have the same images."""
        media, spliced = variants[0].conversation.media, []
        runs = [self._encoded(model, image).ids for image in media]
        size = sum(image.vectors.nbytes for image in self.images.values())
        while size > KEPT_BYTES and len(self.images) > len(media):
            size -= self.images.popitem(last=False)[1].vectors.nbytes
        for ids, *_ in self._encoder.encode(variants):
            head, *tails = np.split(ids, np.flatnonzero(ids == model.config.image_token_id))
            if len(tails) != len(media):
                raise InputError(
                    f"The prompt has {len(media)} image(s) and {len(tails)} image token(s). Keep "
                    "the image token out of the text, and images in user messages."
                )
            rest = [np.append(run, tail[1:]) for run, tail in zip(runs, tails, strict=True)]
            spliced.append(Tokens.of(np.concatenate([head, *rest]).tolist()))
        self._encoder.check_fits(max(len(tokens.ids) for tokens in spliced), extra)
        return spliced

    @torch.no_grad()
    def _encoded(self, model: Any, image: Medium) -> EncodedImage:
        if image.key not in self.images:
            inputs = self._encoder.process(self._encoder.processor.image_token, [image], False)
            ids = inputs["input_ids"][0].numpy().copy()
            inputs = inputs.to(device_of(model), model.dtype)
            pixels = {name: inputs[name] for name in inputs if name.startswith(("pixel", "image"))}
            features = model.get_image_features(**pixels, return_dict=True).pooler_output
            vectors = torch.cat([rows.flatten(0, -2) for rows in features])
            ids[ids == model.config.image_token_id] = self._next_id + np.arange(len(vectors))
            self.images[image.key] = EncodedImage(ids, self._next_id, vectors)
            self._next_id += len(vectors)
        self.images.move_to_end(image.key)
        return self.images[image.key]


class _Embeddings(torch.nn.Module):
    """The model's own embeddings, and beyond them the vectors of encoded images."""

    def __init__(self, words: Any, images: Reversible[EncodedImage]) -> None:
        super().__init__()
        self.words, self.images = words, images

    def forward(self, ids: Any) -> Any:
        waiting = ids >= FIRST_ID
        embedded = self.words(ids.masked_fill(waiting, 0))
        for _, first, vectors in reversed(self.images):  # the latest used come first
            if not waiting.any():
                break
            own = (first <= ids) & (ids < first + len(vectors))
            embedded[own] = vectors[ids[own] - first].to(embedded)
            waiting &= ~own
        return embedded
