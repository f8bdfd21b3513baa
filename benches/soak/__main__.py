"""python3 benches/soak BINARY --seed N --minutes 30 --agents 200"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from soak.run import main

    sys.exit(main())
