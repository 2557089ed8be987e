"""What a check found, as plain Python values."""

import dataclasses
from typing import Literal

Kind = Literal["ok", "sign", "factor", "swap", "components", "shape", "undecided"]


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One wrong component: ``index`` counts through the flattened leaves of theta."""

    index: int
    name: str
    given: float
    expected: float
    error: float  # in units of rounding noise


@dataclasses.dataclass(frozen=True, repr=False)
class GradientReport:
    """The verdict on a gradient. It is true if the gradient is right, and prints readably.

    Attributes:
        ok: Whether the gradient is known to be right. False when the check is undecided.
        kind: ``ok``, ``sign``, ``factor``, ``swap``, ``components``, ``shape`` or ``undecided``.
        message: The verdict and its reason, in words.
        factor: For ``sign`` and ``factor``, the given gradient over the true one.
        wrong: How many components are wrong.
        mismatches: The worst of them, worst first.
        error: The largest error, in units of rounding noise.
        reference: The method that gave the expected values.
        comparisons: The largest error against each method, in units of that method's noise.
        taylor_order: The power of the step at which the linear model fails: 2 or more for a right
            gradient, 1 for a wrong one, None if the remainder is lost in rounding.
    """

    ok: bool = dataclasses.field(init=False)
    kind: Kind
    message: str
    factor: float | None = None
    wrong: int = 0
    mismatches: tuple[Mismatch, ...] = ()
    error: float | None = None
    reference: str | None = None
    comparisons: dict[str, float] = dataclasses.field(default_factory=dict)
    taylor_order: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ok", self.kind == "ok")

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.kind}: {self.message}"]
        if self.mismatches:
            width = max(len("component"), *(len(m.name) for m in self.mismatches))
            lines.append(f"  {'component':{width}} {'given':>17} {'expected':>17}  error / noise")
            lines += [
                f"  {m.name:{width}} {m.given:17.10g} {m.expected:17.10g}  {m.error:13.3g}"
                for m in self.mismatches
            ]
            if self.wrong > len(self.mismatches):
                lines.append(f"  and {self.wrong - len(self.mismatches)} more")
        if self.comparisons:
            errors = ", ".join(f"{name} {error:.3g}" for name, error in self.comparisons.items())
            lines.append(f"  Largest error / noise against: {errors}")
        if self.taylor_order is not None:
            lines.append(f"  Taylor remainder: order {self.taylor_order:.1f} (right 2, wrong 1)")
        return "\n".join(lines)

    def with_note(self, note: str) -> "GradientReport":
        return dataclasses.replace(self, message=f"{self.message} {note}")
