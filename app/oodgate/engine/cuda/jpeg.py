"""Batches of plain JPEGs to the pixels that `imaging.decode` gives, without leaving the GPU."""

import torch
from torch import Tensor
from torch.nn import functional
from torchcodec.decoders import decode_jpeg

from oodgate.engine.cuda.chroma import interpolate_chroma
from oodgate.engine.cuda.resize import resize_and_crop
from oodgate.engine.task import Task
from oodgate.imaging.colour import LUMA
from oodgate.imaging.header import Header
from oodgate.imaging.preprocessing import Preprocessing

# A call must end well within the hang limit, even where the host does the Huffman decoding.
_MOST_WORK_A_CALL = 128_000_000
_CARD_BYTES_A_PIXEL = 128  # four threads, each with two copies of its pixels, then take under a fifth of the card


class JpegDecoder:
    """For one thread, on a stream of its own that outranks the model's."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._preprocessing, self._device = preprocessing, device
        self._stream = torch.cuda.Stream(device, priority=-1)
        _, card_bytes = torch.cuda.mem_get_info(device)
        self.most_work = min(_MOST_WORK_A_CALL, card_bytes // _CARD_BYTES_A_PIXEL)

    def decode(self, tasks: list[Task]) -> list[Tensor]:
        headers = [task.header for task in tasks]
        encoded = [torch.frombuffer(_writable(task.data), dtype=torch.uint8) for task in tasks]
        with torch.cuda.stream(self._stream):
            try:
                images = decode_jpeg(encoded, device=self._device)
                if [image.shape for image in images] != [(3, header.height, header.width) for header in headers]:
                    raise ValueError("The decoder and the header disagree on the size.")
                batch = self._as_on_the_cpu(images, headers)
            except RuntimeError as error:  # a rejected file, or no memory
                raise ValueError(str(error)) from error
            finally:
                # The model reads the pixels on another stream. A broken device raises here, and ends the engine.
                self._stream.synchronize()
        return list(batch)

    def _as_on_the_cpu(self, images: list[Tensor], headers: list[Header]) -> Tensor:
        shrinks = [self._preprocessing.draft_shrink(header.width, header.height) for header in headers]
        images = list(map(_shrunk, images, headers, shrinks, strict=True))
        cell_heights = list(map(_cell_height, headers, shrinks, strict=True))
        rows = [row for row, height in enumerate(cell_heights) if height]
        smooth = interpolate_chroma([images[row].contiguous() for row in rows], [cell_heights[row] for row in rows])
        for row, image in zip(rows, smooth, strict=True):
            images[row] = image
        sizes = [(header.width, header.height) for header in headers]
        return resize_and_crop(images, sizes, shrinks, self._preprocessing)


def _writable(file: bytes | memoryview) -> memoryview | bytearray:
    """torch will not wrap read-only memory."""
    return file if isinstance(file, memoryview) and not file.readonly else bytearray(file)


def _shrunk(image: Tensor, header: Header, shrink: int) -> Tensor:
    """libjpeg's reduced decoding gives the mean of each square of pixels."""
    if shrink == 1:
        return image
    means = functional.avg_pool2d(image.float(), shrink, ceil_mode=True)
    if header.plain_jpeg == "4:2:2" and shrink == 8:  # here libjpeg too repeats chroma, over each two pixels
        luma = sum(weight * plane for weight, plane in zip(LUMA, means, strict=True))
        chroma = functional.avg_pool2d(means - luma, (1, 2), ceil_mode=True)
        means = luma + chroma.repeat_interleave(2, 2)[..., : means.shape[2]]
    return means.round().clamp(0, 255).byte()


def _cell_height(header: Header, shrink: int) -> int:
    """The height of the chroma cells that libjpeg interpolates between at this scale, or 0 if it does not."""
    if header.plain_jpeg == "4:2:0" and shrink == 1:
        return 2
    if header.plain_jpeg == "4:2:2" and shrink < 8:
        return 1
    return 0
