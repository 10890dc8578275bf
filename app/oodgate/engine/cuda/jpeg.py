"""Batches of plain JPEGs to model-sized pixels, without leaving the GPU."""

import torch
from torch import Tensor
from torchcodec.decoders import decode_jpeg

from oodgate.engine.cuda.resize import resize_and_crop
from oodgate.engine.task import Task
from oodgate.errors import ModelError
from oodgate.imaging.decode import decode
from oodgate.imaging.header import probe
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.samples import sample_jpeg

MAX_PIXELS_A_CALL = 256_000_000  # 768 MB of decoded images
_TOLERATED_LEVELS = 2


class JpegDecoder:
    """For one thread, on a stream of its own that outranks the model's."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._preprocessing, self._device = preprocessing, device
        self._stream = torch.Stream(device, priority=-1)
        self._check_against_cpu()

    def decode(self, tasks: list[Task]) -> list[Tensor]:
        if sum(task.header.pixels for task in tasks) > MAX_PIXELS_A_CALL:
            raise ValueError("Too many pixels for one call.")
        files = [torch.frombuffer(bytearray(task.data), dtype=torch.uint8) for task in tasks]
        with self._stream:
            try:
                images = decode_jpeg(files, device=self._device)
                if [image.shape for image in images] != [(3, t.header.height, t.header.width) for t in tasks]:
                    raise ValueError("The decoder and the header disagree on the size.")
                batch = resize_and_crop(images, self._preprocessing)
            except RuntimeError as error:  # a rejected file, or no memory
                raise ValueError(str(error)) from error
            finally:
                # nvJPEG writes on a stream of its own, into memory that torch deems free in this stream's order. So
                # this stream must be idle before the next call. A broken device raises here, and ends the engine.
                self._stream.synchronize()
        return list(batch)

    def _check_against_cpu(self) -> None:
        data = sample_jpeg(self._preprocessing)
        (pixels,) = self.decode([Task(None, data, probe(data))])
        difference = (pixels.cpu().float() - torch.tensor(decode(data, self._preprocessing))).abs().mean()
        if difference > _TOLERATED_LEVELS:
            raise ModelError(f"The GPU's pixels differ from the CPU's by {difference:.1f} levels on average.")
