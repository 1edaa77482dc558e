"""The cloudpickle library, of which Ray has a copy under this name."""

import cloudpickle

__all__ = ["CloudPickler", "dump", "dumps", "load", "loads", "register_pickle_by_value"]

CloudPickler = cloudpickle.CloudPickler
dump = cloudpickle.dump
dumps = cloudpickle.dumps
load = cloudpickle.load
loads = cloudpickle.loads
register_pickle_by_value = cloudpickle.register_pickle_by_value
