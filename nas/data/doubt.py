"""Whatever about the labels could be read in more than one way."""

from dataclasses import dataclass, field

from nas.common.errors import UserError


@dataclass(eq=False)
class Doubt(UserError):
    """It is raised where a guess could be wrong. Where one reading is safe, it goes into the Catalog as a warning."""

    cause: str
    flags: dict[str, str] = field(default_factory=dict)  # each flag that settles it, and when to pass that one

    def __str__(self) -> str:
        advice = ", or ".join(f"{flag} {when}" for flag, when in self.flags.items())
        return f"{self.cause}. Pass {advice}" if advice else self.cause
