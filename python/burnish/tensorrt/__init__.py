"""TensorRT's Python interface, over burnish. It is not NVIDIA's product, and holds none of it.

Its rules are those of burnish's C++ stand-in, which `_bindings` binds. docs/migrating.md lists what
works, what differs and what is refused. Clients probe with `hasattr`, so a method that is lacking
must stay absent: `num_bindings` would send them down TensorRT 8's path.
"""

from burnish.tensorrt import _bindings
from burnish.tensorrt._bindings import *  # noqa: F403
from burnish.tensorrt._callbacks import *  # noqa: F403
from burnish.tensorrt._dims import *  # noqa: F403
from burnish.tensorrt._lacking import *  # noqa: F403
from burnish.tensorrt._plugins import *  # noqa: F403

# That of the interface, which clients branch on. burnish.__version__ is the product's.
__version__: str = _bindings._version

bool = _bindings.DataType.BOOL
