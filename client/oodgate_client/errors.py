"""Everything that the client raises."""


class OodgateError(Exception):
    def __init__(self, message: str, code: str, status: int | None = None, request_id: str | None = None) -> None:
        super().__init__(message, code, status, request_id)
        self.message, self.code, self.status, self.request_id = message, code, status, request_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class RefusedError(OodgateError):
    """The request or its image is at fault, so sending it again would not help."""


class UnreadableFileError(RefusedError):
    """The image could not be read on this side, and was never sent."""


class AuthenticationError(OodgateError):
    """The API key is missing or wrong."""


class UnavailableError(OodgateError):
    """The server was overloaded, not ready or out of reach, on every try."""


class DeadlineError(OodgateError):
    """No prediction came in time."""
