class Error(RuntimeError):
    """Any failure of burnish: its `cause`, a `remedy`, and the `subject` that failed."""

    __module__ = "burnish"

    def __init__(self, cause: str, remedy: str = "", subject: str = "") -> None:
        super().__init__(cause, remedy, subject)
        self.cause = cause
        self.remedy = remedy
        self.subject = subject

    def __str__(self) -> str:
        message = f"{self.subject}\n  cause:  {self.cause}" if self.subject else self.cause
        return f"{message}\n  remedy: {self.remedy}" if self.remedy else message
