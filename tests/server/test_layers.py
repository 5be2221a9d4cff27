import subprocess
import sys

IMPORT_SCRIPT = """
import importlib, pkgutil, sys
import rbm_tf.server
for module in pkgutil.iter_modules(rbm_tf.server.__path__, "rbm_tf.server."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_server_does_not_import_cli():
    modules = subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT], text=True).split()
    assert "rbm_tf.server.repository" in modules
    assert "rbm_tf.cli" not in modules
