import os
import subprocess
import sys
import time

from nightbench.harness.core_time import CoreTime


def test_time_that_a_neighbour_took_the_core_is_left_out():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    script = """
import time
from nightbench.harness.core_time import CoreTime
core_time, start, until = CoreTime(), time.perf_counter(), time.process_time() + 0.2
while time.process_time() < until: pass
wall = time.perf_counter() - start
print(wall, core_time.unhindered(wall, 1))
"""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            wall, unhindered = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
        finally:
            neighbour.kill()
            os.sched_setaffinity(0, cores)
    assert 0.2 <= unhindered < 0.8 * wall


def test_work_that_blocks_keeps_its_time_on_the_clock():
    core_time = CoreTime()
    time.sleep(0.01)
    assert core_time.unhindered(0.01, 1) is None


def test_a_process_with_a_thread_or_a_child_is_not_alone():
    def is_alone(code):
        imports = "import subprocess, threading, time\nfrom nightbench.harness.core_time import is_lone_thread"
        script = f"{imports}\n{code}\nexit(not is_lone_thread())"
        return subprocess.run([sys.executable, "-c", script]).returncode == 0

    assert is_alone("")
    assert not is_alone("threading.Thread(target=time.sleep, args=[60], daemon=True).start()")
    assert not is_alone("child = subprocess.Popen(['true'])")
