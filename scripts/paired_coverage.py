"""Print the paired interval's coverage, beside that of the plain t interval, for docs/report.md."""

from itertools import product

from tests.evaluations.simulated import TASKS, simulate

PROBLEMS, REPEATS, SEEDS, TRIALS = (10, 30, 100, 500), (1, 4, 32), (1, 3), 2000


def main() -> None:
    print(f"| Task | {' | '.join(map(str, PROBLEMS))} | Width at 30 |\n|---|{'--:|' * (len(PROBLEMS) + 1)}")
    for task in TASKS:
        found = {n: [simulate(task, n, *design, TRIALS) for design in product(REPEATS, SEEDS)] for n in PROBLEMS}
        lowest = (
            f"{100 * min(one.coverage for one in cells):.0f} ({100 * min(one.t_coverage for one in cells):.0f})"
            for cells in found.values()
        )
        print(f"| {task} | {' | '.join(lowest)} | {max(one.width for one in found[30]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
