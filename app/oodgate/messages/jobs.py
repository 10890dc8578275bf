"""Between a front and an engine. Times are time.monotonic(), which the processes of one machine share."""

from msgspec import Struct

from oodgate.imaging.header import Header
from oodgate.messages.shared_files import Place, Region
from oodgate.predictions.outcomes import Outcome


class Job(Struct, array_like=True, gc=False):
    """One image to score."""

    id: int
    data: memoryview  # in the engine, of the message itself, so that no file is copied under the interpreter's lock
    header: Header
    due: float  # the engine takes the earliest first
    deadline: float  # after which nobody wants the result
    top: int
    explain: bool
    preview: bool
    place: Place | None = None  # where the file is in shared memory, if it is there instead


class JobMessage(Struct, array_like=True):
    reply_to: str
    region: Region
    jobs: list[Job]
    cancelled: list[int]


ResultMessage = list[tuple[int, Outcome]]  # by job id
