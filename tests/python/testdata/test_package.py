"""Tests of the installed package that need no launcher. Each runs a program in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest

COMMAND = os.path.join(os.path.dirname(sys.executable), "clusterenv")
RANK_1_OF_2 = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


def run(*args, **env):
    return subprocess.run(args, env={"PATH": "/proc/nohome", **env}, capture_output=True, text=True, timeout=120)


class PackageTest(unittest.TestCase):
    def python(self, program, **env):
        result = run(sys.executable, "-c", "import clusterenv, json, os, sys\n" + textwrap.dedent(program), **env)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.strip()

    def test_the_command_is_no_script(self):
        with open(COMMAND, "rb") as file:
            self.assertNotEqual(file.read(2), b"#!")
        self.assertEqual(run(COMMAND, "torchrun", "--help").returncode, 0)

    def test_the_package_is_typed_and_light(self):
        self.python("""
            import importlib.metadata
            assert not importlib.metadata.requires("clusterenv")
            assert os.path.exists(os.path.join(clusterenv.__path__[0], "py.typed"))
            assert not {"torch", "jax", "lightning", "numpy"} & set(sys.modules)
        """)

    def test_detect_has_the_fields_of_the_command(self):
        got = self.python(
            """
            import dataclasses
            before, info = dict(os.environ), clusterenv.detect()
            assert before == os.environ and hash(info) == hash(clusterenv.detect())
            print(json.dumps(dataclasses.asdict(info)))
            """,
            **RANK_1_OF_2,
        )
        want = json.loads(run(COMMAND, "detect", "--json", **RANK_1_OF_2).stdout)
        self.assertEqual(json.loads(got), {"node_addrs": [], **want})

    def test_an_error_has_the_message_of_the_command(self):
        env = {"RANK": "seven", "WORLD_SIZE": "2"}
        got = self.python("try: clusterenv.detect()\nexcept clusterenv.Error as e: print(e)", **env)
        self.assertIn("seven", got)
        self.assertIn(got, run(COMMAND, "detect", **env).stderr)

    def test_setup_sets_what_env_prints(self):
        got = json.loads(self.python("clusterenv.setup(); print(json.dumps(dict(os.environ)))", **RANK_1_OF_2))
        want = json.loads(run(COMMAND, "env", "--json", **RANK_1_OF_2).stdout)
        self.assertEqual({name: got.get(name) for name in want}, want)

    def test_later_calls_agree(self):
        self.python("assert clusterenv.detect() == clusterenv.setup() == clusterenv.detect() == clusterenv.setup()")

    def test_a_new_place_is_noticed(self):
        self.python(f"""
            assert clusterenv.setup().world_size == 1
            os.environ.update({RANK_1_OF_2})
            assert clusterenv.detect().rank == 1
        """)

    def test_a_library_path_from_a_profile_raises(self):
        with tempfile.TemporaryDirectory() as folder:
            profile = os.path.join(folder, "profiles.json")
            with open(profile, "w") as file:
                json.dump({"version": 1, "settings": {"LD_LIBRARY_PATH": folder}}, file)
            got = self.python(
                """
                try: clusterenv.setup()
                except clusterenv.Error as e: print(e)
                assert "RANK" not in os.environ
                assert clusterenv.setup(tune=False).world_size == 1
                """,
                CLUSTERENV_CONFIG=profile,
            )
        self.assertIn("clusterenv exec", got)

    def test_a_library_is_preloaded_under_a_name_that_is_not_its_soname(self):
        self.python(
            """
            import ctypes
            from clusterenv import _process
            _process.apply({}, [{"file": os.environ["LIBRARY"], "alias": os.environ["ALIAS"]}])
            assert ctypes.CDLL(os.path.basename(os.environ["LIBRARY"])).answer() == 42
            """,
            LIBRARY=os.environ["LIBRARY"],
            ALIAS=os.environ["ALIAS"],
        )

    def test_loaded_openmp_gets_the_thread_count(self):
        self.python(
            """
            import ctypes
            openmp = ctypes.CDLL("libgomp.so.1")
            openmp.omp_set_num_threads(1000)
            clusterenv.setup()
            assert openmp.omp_get_max_threads() == int(os.environ["OMP_NUM_THREADS"])
            """,
            **RANK_1_OF_2,
        )


if __name__ == "__main__":
    unittest.main()
