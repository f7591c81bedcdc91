"""The __main__ of the processes that a call starts.

multiprocessing imports it in a worker, in the script's place, and Lightning
runs it for each further rank.
"""

import os
import sys

from gpurun import _call

if __name__ == "__main__":
    sys.exit(_call.repeat(os.environ[_call.VARIABLE]))
elif __name__ == "__mp_main__":
    globals().update(_call.definitions(os.environ[_call.VARIABLE]))
