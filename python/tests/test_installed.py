"""The installed wheel, under whichever Python runs this file. It must stay valid Python 2.7."""

import subprocess
import sys
import unittest

import kernelfit

OFFLINE = ["--offline", "--python=3.7", "--platform=linux-x86_64"]


class Installed(unittest.TestCase):
    def test_check_answers_from_the_catalog(self):
        report = kernelfit.check("torch==1.3.1", gpus="Tesla K40", options=OFFLINE)
        self.assertEqual(report["findings"][0]["code"], "gpu-too-old")
        self.assertIs(kernelfit.runs(report), False)

    def test_resolve_names_a_build(self):
        self.assertEqual(
            kernelfit.resolve(gpus="K40", options=OFFLINE)["choice"]["packages"], {"torch": "1.3.0"}
        )

    def test_the_running_environment_is_the_default(self):
        self.assertEqual(kernelfit.check(gpus="T4")["targets"][0]["name"], sys.prefix)

    def test_a_failure_raises(self):
        self.assertRaises(kernelfit.KernelfitError, kernelfit.check, gpus="no such card")

    def test_the_module_runs_the_program(self):
        command = [sys.executable, "-m", "kernelfit", "--gpu", "K80", "torch==1.3.1"] + OFFLINE
        self.assertIn(b"runs on Tesla K80", subprocess.check_output(command))


if __name__ == "__main__":
    unittest.main()
