import subprocess
import sys

SCRIPT = """
import sys
from daskreg.cli.startup import with_quick_start

with_quick_start(lambda: print("sklearn.base" in sys.modules, "scipy.stats" in sys.modules))()
from sklearn.neighbors import KNeighborsClassifier  # which does need it
print(KNeighborsClassifier(3).fit([[0], [1], [2]], [7, 7, 5]).predict([[2]]))
"""


def test_scikit_learn_works_though_scipy_stats_is_left_until_it_is_needed():
    assert subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stdout == "True False\n[7]\n"
