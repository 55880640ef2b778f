// device.h, for ctypes.
#include <rawguard/device.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void* enter(int device) { return new rawguard::DeviceGuard(device); }
EXPORT void leave(void* guard) { delete static_cast<rawguard::DeviceGuard*>(guard); }
EXPORT int count() { return rawguard::device_count(); }
EXPORT int set_device(int device) { return rawguard::SetDevice(device); }
EXPORT int exchange_device(int device) { return rawguard::ExchangeDevice(device); }
EXPORT int restore_device(int device) { return rawguard::RestoreDevice(device); }
EXPORT int current() {
  int device = -1;
  rawguard::GetDevice(&device);
  return device;
}
