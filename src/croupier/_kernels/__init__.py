"""The hot loops: whole arrays in and out, without the GIL. The stub says what each does.

Each algorithm is a header of C, and the binding that includes it checks every argument. Those of
`tokens` and `compat` are imported there, so that `import croupier` does not load them.
"""

from croupier._kernels._choices import *  # noqa: F403
from croupier._kernels._draws import *  # noqa: F403
from croupier._kernels._packs import *  # noqa: F403
from croupier._kernels._rows import *  # noqa: F403
from croupier._kernels._shares import *  # noqa: F403
