"""How far a run has come, and when it should stop."""

from dataclasses import dataclass, field

from recordkit.train.settings import Settings


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # A row for each evaluation.
    kept: list[int] = field(default_factory=list)  # The steps of the saved models, best first.
    probabilities: bool = True  # What the model's outputs are.
    timed_steps: int = 0
    timed_records: int = 0
    seconds: float = 0
    waited: float = 0

    def ranking(self, monitor: str) -> list[int]:
        """Return the evaluated steps, best first. Loss breaks ties. With no eval, later is better."""
        sign = 1 if monitor in ("loss", "mse") else -1

        def badness(row: dict[str, float]) -> tuple[float, float]:
            return (sign * row[monitor], row["loss"]) if "loss" in row else (-row["step"], 0)

        return [int(row["step"]) for row in sorted(self.history, key=badness)]

    def reason_to_stop(self, settings: Settings) -> str | None:
        if not self.history or self.history[-1]["step"] != self.step:
            return None
        best = self.ranking(settings.monitor)[0]
        if self.step >= settings.min_steps and self.step - best >= settings.patience:
            return f"{settings.monitor} has not improved since step {best:,} (--patience)"
        if self.step >= settings.max_steps:
            return "that is the last step (--max-steps, --epochs)"
        return None
