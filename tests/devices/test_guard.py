"""The Python wrappers on a simulated machine. `contexts()` and the launches come from the fake driver."""

import pytest


def test_a_naive_restore_leaves_a_stray_context(check):
    check("""
        previous = runtime_device()
        runtime.cudaSetDevice(1)
        assert runtime.fakeLaunch() == 1
        runtime.cudaSetDevice(previous)
        assert contexts() == active_contexts() == [0, 1]
    """)


@pytest.mark.parametrize(
    "work",
    [
        "with DeviceGuard(1): used = runtime.fakeLaunch()",
        "used = DeviceGuard(1)(runtime.fakeLaunch)()",
        "saved = get_device(); set_device(1); used = runtime.fakeLaunch(); restore_device(saved)",
        "saved = exchange_device(1); used = runtime.fakeLaunch(); restore_device(saved)",
    ],
)
def test_ours_leaves_none(check, work):
    check(f"""
        {work}
        assert used == 1 and get_device() == runtime_device() == 0
        assert contexts() == active_contexts() == [1]
        assert has_primary_context(1) and not has_primary_context(0)
        assert runtime.fakeLaunch() == 0
    """)


def test_guards_nest_and_restore_on_exceptions(check):
    check("""
        def fail():
            with DeviceGuard(3):
                raise KeyError

        guard = DeviceGuard(1)
        with guard:
            with DeviceGuard(2), guard:
                raises(KeyError, fail)
                assert cuda.fakeDriverLaunch() == 1
            with guard:
                set_device(2)
            assert cuda.fakeDriverLaunch() == 1
        assert bound() is None and contexts() == [1, 2, 3]
        assert [cuda.fakeRetains(device) for device in range(4)] == [0, 1, 1, 1]
    """)


def test_guards_are_per_thread(check):
    check("""
        with DeviceGuard(1):
            assert in_thread(get_device) == 0
            assert in_thread(DeviceGuard(2)(runtime.fakeLaunch)) == 2
            assert get_device() == 1
        assert contexts() == [1, 2]
    """)


def test_device_0_is_bound_afterwards_if_it_has_a_context(check):
    check("""
        in_thread(runtime.fakeLaunch)
        with DeviceGuard(1):
            pass
        assert cuda.fakeDriverLaunch() == 0
    """)


def test_the_users_own_contexts_are_put_back(check):
    check("""
        lower, upper = create_context(2), create_context(0)
        for device in (0, 1):
            with DeviceGuard(device):
                assert bound() != upper and cuda.fakeDriverLaunch() == device
            assert bound() == upper
        restore_device(0)
        assert bound() == upper
        cuda.cuCtxPopCurrent_v2(None)
        assert bound() == lower and active_contexts() == [0, 1]
    """)


def test_restoring_device_0_does_not_uncover_a_pushed_context(check):
    check("""
        create_context(2), create_context(3)
        restore_device(0)
        assert get_device() == 0 and contexts() == [2, 3]
    """)


def test_guards_survive_a_reset(check):
    check("""
        set_device(1)
        runtime.cudaDeviceReset()
        assert get_device() == 1 and active_contexts() == []
        with DeviceGuard(1):
            assert cuda.fakeDriverLaunch() == 1
            with DeviceGuard(2):
                runtime.cudaDeviceReset()
                cuda.cuDevicePrimaryCtxReset_v2(1)
            assert get_device() == 1 and active_contexts() == []
            assert runtime.fakeLaunch() == 1
        with DeviceGuard(2):
            assert cuda.fakeDriverLaunch() == 2
        assert contexts() == [1, 2]
    """)


def test_a_guard_that_found_its_own_device_still_restores_and_keeps_order(check):
    check("""
        torch = Torch.install()
        with DeviceGuard(1):
            with DeviceGuard(1):
                torch.exchange(2)
            assert torch.launch() == cuda.fakeDriverLaunch() == 1
            first, second = DeviceGuard(1).__enter__(), DeviceGuard(3).__enter__()
            raises(GuardOrderError, first.__exit__, None, None, None)
            second.__exit__(None, None, None)
            assert get_device() == 1
            runtime.cudaDeviceReset()
            with DeviceGuard(1):
                assert cuda.fakeDriverLaunch() == 1
    """)


def test_a_device_that_cannot_be_revived_after_a_reset_changes_nothing(check):
    check("""
        with DeviceGuard(2):
            runtime.cudaDeviceReset()
        os.environ["FAKE_FULL_GPU"] = "2"
        with DeviceGuard(1):
            raises(CudaCallError, DeviceGuard(2).__enter__)
            assert cuda.fakeDriverLaunch() == 1
    """)


def test_guards_on_a_machine_with_one_gpu(check):
    check(
        """
        torch = Torch.install()
        with DeviceGuard(0), DeviceGuard(0):
            primary = bound()
            with DeviceGuard(0):
                create_context(0)
            assert bound() == primary and torch.launch() == 0
            runtime.cudaDeviceReset()
            with DeviceGuard(0):
                assert cuda.fakeDriverLaunch() == 0
            in_forked_child(lambda: raises(CudaUnavailableError, DeviceGuard(0).__enter__))
        """,
        FAKE_GPUS=1,
    )


def test_a_bad_index_is_a_clear_error_that_changes_nothing(check):
    check(
        """
        def guard(index):
            DeviceGuard(index).__enter__()

        with DeviceGuard(1):
            for call in (guard, set_device, restore_device, exchange_device, has_primary_context):
                assert "0 to 3" in raises(ValueError, call, 4)
                assert "0 to 3" in raises(InvalidValueError, call, 2**32 + 2)
                assert "negative" in raises(InvalidValueError, call, -1)
                for wrong in (True, 1.0, "one", "cuda:", [1]):
                    assert type(wrong).__name__ in raises(InvalidTypeError, call, wrong)
            for call in (guard, set_device, exchange_device):
                assert "device 2: CUDA_ERROR_OUT_OF_MEMORY" in raises(CudaCallError, call, 2)
            assert get_device() == 1
        assert bound() is None and contexts() == [1]
        """,
        FAKE_FULL_GPU=2,
    )


def test_the_wrappers_take_what_a_cupy_device_does(check):
    check("""
        import numpy

        for index, name in enumerate(["1", "cuda:2", numpy.array(3)], 1):
            set_device(name)
            assert runtime.fakeLaunch() == index
            set_device(None), restore_device(None)
            assert exchange_device(None) == runtime.fakeLaunch() == index
        for name, used in {"1": 1, "cuda:2": 2, "cuda": 3, "cpu": 3}.items():
            assert DeviceGuard(name)(runtime.fakeLaunch)() == used
        raises(InvalidTypeError, set_device, numpy.array(1.5))
        assert contexts() == [1, 2, 3]
    """)


def test_arrays_and_numpy_integers(check):
    check("""
        import numpy

        class OnDevice2(numpy.ndarray):
            data = types.SimpleNamespace(ptr=4096, device_id=2)

        for host in (None, numpy.array(3), numpy.ones(2), bytearray(2)):
            with DeviceGuard(host):
                assert not cuda.fakeStarted()
        with DeviceGuard(numpy.int64(1)):
            assert get_device() == 1
        raises(InvalidTypeError, DeviceGuard, numpy.float64(1))
        sys.modules["cupy"] = types.SimpleNamespace(ndarray=OnDevice2)
        sys.modules["numpy"] = None
        with DeviceGuard(OnDevice2(3)):
            assert get_device() == 2
    """)


def test_leaving_out_of_order_is_reported_and_repaired(check):
    check("""
        import asyncio

        async def task(device, pauses):
            with DeviceGuard(device):
                for _ in range(pauses):
                    await asyncio.sleep(0)
                return get_device()

        async def main():
            return await asyncio.gather(task(1, 1), task(2, 3), return_exceptions=True)

        set_device(3)
        first, second = asyncio.run(main())
        assert isinstance(first, GuardOrderError)
        assert "DeviceGuard(1) was left out of order: DeviceGuard(2)" in str(first)
        assert second == 2 and get_device() == 3
    """)


def test_leaving_on_another_thread_is_reported(check):
    check("""
        with DeviceGuard(1) as guard:
            leave = lambda: raises(GuardOrderError, guard.__exit__, None, None, None)
            assert "same thread" in in_thread(leave) and "same thread" in in_thread(DeviceGuard(2)(leave))
        assert "not open" in leave()
    """)


def test_decorated_generators_and_coroutines_hold_the_device_only_while_running(check):
    check("""
        import asyncio, inspect

        @DeviceGuard(1)
        def generator(start):
            "The docstring."
            try:
                yield (yield start), get_device()
            except KeyError:
                return get_device()

        steps = generator("a")
        assert (next(steps), get_device(), steps.send("b")) == ("a", 0, ("b", 1))
        assert raises(StopIteration, steps.throw, KeyError) == "1"
        assert generator.__doc__ == "The docstring." and str(inspect.signature(generator)) == "(start)"

        async def coroutine():
            await asyncio.sleep(0)
            return get_device()

        @DeviceGuard(3)
        async def stream():
            try:
                yield await coroutine()
            finally:
                closed_on.append(await coroutine())

        async def main():
            tasks = DeviceGuard(1)(coroutine)(), DeviceGuard(2)(coroutine)(), coroutine()
            assert await asyncio.gather(*tasks) == [1, 2, 0]
            assert [(device, get_device()) async for device in stream()] == [(3, 0)]
            unfinished = stream()
            await anext(unfinished)
            await unfinished.aclose()

        closed_on = []
        asyncio.run(main())
        assert closed_on == [3, 3] and contexts() == [1, 2, 3]
    """)


def test_a_forked_child_leaves_the_guard_it_inherited_quietly(check):
    check("""
        with DeviceGuard(1) as guard:
            in_forked_child(lambda: guard.__exit__(None, None, None))
    """)


def test_no_new_contexts(check):
    check("""
        def work(device, allow=(), error=None):
            with no_new_contexts(allow):
                runtime.cudaSetDevice(device)
                if error:
                    raise error

        work(1, allow=[1])
        work(1)
        work(2, allow=2)
        assert "on device 0 (allowed: [1])" in raises(StrayContextError, work, 0, [1])
        error = KeyError()
        raises(KeyError, work, 3, (), error)
        assert "on device 3" in error.__notes__[0]
        raises(InvalidTypeError, no_new_contexts, None)
        raises(InvalidTypeError, no_new_contexts, ["first"])
    """)


def test_pytorch_may_start_and_switch_inside_a_guard(check):
    check("""
        torch = Torch.install(started=False)
        with DeviceGuard(1):
            torch.start()
            assert (torch.launch_on(2), torch.launch()) == (2, 1)
        assert torch.current_device() == get_device() == 0 and contexts() == [1, 2]
        assert torch.launch() == 0
    """)


def test_a_users_context_is_put_back_with_pytorch_running(check):
    check("""
        torch = Torch.install()
        torch.launch_on(1)
        own = create_context(2)
        with DeviceGuard(3):
            assert torch.launch() == 3
            in_thread(runtime.fakeLaunch)
        assert bound() == own and 2 not in active_contexts()
    """)


def test_cupy_works_after_a_guard(check):
    check("""
        cupy = CuPy()
        with DeviceGuard(1):
            assert cupy.launch() == 1
        assert contexts() == [1] and cupy.launch() == get_device() == 0
        assert in_thread(lambda: (DeviceGuard(1)(cupy.launch)(), cupy.launch())) == (1, 0)
    """)


def test_get_device_stays_true_when_a_runtime_remembers_a_raw_call(check):
    check("""
        cupy = CuPy()

        def with_cupy():
            with DeviceGuard(1):
                cupy.launch(), cupy.copy_to_host(1)
            return get_device(), cupy.launch()

        def with_raw_call():
            with DeviceGuard(1):
                runtime.cudaSetDevice(2)
            return get_device(), runtime.fakeLaunch()

        assert in_thread(with_cupy) == (1, 1) and in_thread(with_raw_call) == (2, 2)
        assert contexts() == [1, 2]
    """)


RANDOM_WALK = """
    import random
    sys.setswitchinterval(1e-5)
    torch = Torch.install(started=WITH_TORCH)
    asked_for = set()

    def walk(rng, device, depth):
        "Take random steps from `device`, and return the device that the model says is current."
        for _ in range(rng.randint(1, 4)):
            target, step = rng.choice(DEVICES), rng.randrange(7)
            if step in (0, 1) and depth < 6:
                asked_for.add(target)
                try:
                    with DeviceGuard(target):
                        walk(rng, target, depth + 1)
                        if step:
                            raise KeyError
                except KeyError:
                    pass
            elif step == 2:
                asked_for.add(target)
                assert exchange_device(target) == device and cuda.fakeDriverLaunch() == target
                restore_device(device)
            elif step == 3 and depth:
                asked_for.add(target)
                set_device(device := target)
            elif step == 4:
                raises(ValueError, DeviceGuard(8).__enter__)
            elif step == 5 and depth:
                assert runtime.fakeLaunch() == device
                if WITH_TORCH:
                    asked_for.add(target)
                    assert (torch.launch_on(target), torch.launch()) == (target, device)
            assert get_device() == device
            assert not WITH_TORCH or torch.current_device() == device
        return device

    def thread(seed):
        rng = random.Random(seed)
        finished.append(all(walk(rng, 0, 0) == 0 for _ in range(60)))

    finished = []
    threads = [threading.Thread(target=thread, args=(SEED * 4 + n,)) for n in range(4)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert finished == [True] * 4 and contexts() == sorted(asked_for) == sorted(DEVICES)
    assert all(cuda.fakeCreations(device) == 1 for device in DEVICES)
"""


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("with_torch", [False, True])
@pytest.mark.parametrize("devices", [[1, 2, 5], [0, 3, 7]])
def test_random_sequences_over_threads_match_a_model(check, seed, with_torch, devices):
    check(f"    SEED, WITH_TORCH, DEVICES = {seed}, {with_torch}, {devices}" + RANDOM_WALK, FAKE_GPUS=8)


@pytest.mark.slow
def test_a_device_object_will_do_for_an_index(check):
    check("""
        import cupy, torch
        for device in (cupy.cuda.Device(1), torch.device("cuda", 1)):
            assert repr(DeviceGuard(device)) == "DeviceGuard(1)"
        for device in (torch.device("cpu"), torch.device("cuda")):
            assert repr(DeviceGuard(device)) == "DeviceGuard(None)"
        assert "must be an integer" in raises(InvalidTypeError, set_device, torch.device("cpu"))
        with no_new_contexts(torch.device("cuda", 1)):
            set_device(torch.device("cuda", 1))
        assert (runtime.fakeLaunch(), contexts()) == (1, [1])
    """)
