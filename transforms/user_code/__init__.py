"""User-defined functions and classes, which a config references as `my_module:name`.

The launcher calls `collect_user_code` to gather their modules and data files. A worker calls `UserCode.install`, and
then `load_reference`.
"""

from .collection import collect_user_code
from .installation import UserCode, check_file_access, describe_exception, load_reference

__all__ = ["UserCode", "check_file_access", "collect_user_code", "describe_exception", "load_reference"]
