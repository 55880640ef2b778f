// Prints what the counting functions say. It links no CUDA library, so it starts with no driver.
#include <rawguard/device.h>

#include <iostream>

template <class Function>
void show_error(Function function) {
  try {
    function();
    std::cout << "works\n";
  } catch (const rawguard::CudaUnavailableError& error) {
    std::cout << error.what() << '\n';
  }
}

int main() {
  std::cout << rawguard::device_count() << '\n' << rawguard::device_count() << '\n';
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  auto started = driver ? reinterpret_cast<int (*)()>(dlsym(driver, "fakeStarted")) : nullptr;
  std::cout << (started && started() ? "started" : "not started") << '\n';
  show_error([] { rawguard::require_device(); });
  show_error([] { rawguard::ExchangeDevice(0); });
  show_error([] { rawguard::DeviceGuard guard(0); });
  std::cout << rawguard::device_count() << '\n';
  int number = -1;
  std::cout << rawguard::GetDevice(&number) << ' ' << rawguard::SetDevice(0) << ' '
            << rawguard::RestoreDevice(0) << ' ' << rawguard::GetDeviceCount(&number) << ' ' << number << '\n';
}
