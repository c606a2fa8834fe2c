"""Random problems with known answers, against which every stored number is judged.

case = problem(seed=1, index=7)
print(case.describe())
verdicts = judge(case, truth(case), case.run())
"""

from benchmarks.generated.judge import Verdict, assess, judge
from benchmarks.generated.problems import Problem, problem
from benchmarks.generated.truth import Truth, truth

__all__ = ["Problem", "Truth", "Verdict", "assess", "judge", "problem", "truth"]
