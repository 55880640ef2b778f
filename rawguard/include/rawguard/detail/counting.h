// How many devices there are, with CUDA started or without starting it.
#pragma once

#include <cctype>
#include <cstdlib>
#include <string>
#include <vector>

#include "nvml.h"

namespace rawguard {
namespace detail {

// `devices` is 0 unless `status` is kSuccess, and never 0 if it is.
struct Count {
  int status;
  int devices;
};

constexpr int kOnlyTheDriverKnows = -1;

inline Count counted(int devices) { return {devices > 0 ? kSuccess : kNoDevice, devices}; }

// The number of devices if CUDA is running in this process, else 0. Starts nothing.
inline int running_count() {
  int devices = 0;
  return !driver().fault && driver().get_count(&devices) == kSuccess ? devices : 0;
}

// Whether the driver has failed to start for a reason that NVML may not see.
inline Atomic<bool>& driver_refused() {
  static Atomic<bool> refused;
  return refused;
}

inline Count start() {
  const int status = driver().fault ? driver().fault : driver().init(0);
  if (status && status != kNoDevice) driver_refused().exchange(true);
  return status ? Count{status, 0} : counted(running_count());
}

// Case and dashes do not matter, nor does anything after a whole UUID.
inline std::string hex_digits(const std::string& uuid) {
  std::string digits;
  for (std::size_t at = 4; at < uuid.size() && digits.size() < 32; ++at) {
    if (uuid[at] != '-') digits += static_cast<char>(std::tolower(static_cast<unsigned char>(uuid[at])));
  }
  return uuid.rfind("GPU-", 0) == 0 ? digits : "";
}

// The position in `uuids` that one entry of CUDA_VISIBLE_DEVICES names, or -1.
inline long find_gpu(const std::string& entry, bool by_uuid, const std::vector<std::string>& uuids) {
  if (by_uuid) {
    const std::string digits = hex_digits(entry);
    long found = -1;
    for (std::size_t at = 0; at < uuids.size() && !digits.empty(); ++at) {
      if (hex_digits(uuids[at]).rfind(digits, 0) != 0) continue;
      if (found >= 0) return -1;
      found = static_cast<long>(at);
    }
    return found;
  }
  char* end = nullptr;
  const auto number = static_cast<unsigned>(std::strtoul(entry.c_str(), &end, 10));
  return end != entry.c_str() && number < uuids.size() ? static_cast<long>(number) : -1;
}

inline Count count_visible(const std::string& setting, const std::vector<std::string>& uuids) {
  if (setting.find("MIG-") != std::string::npos) return {kOnlyTheDriverKnows, 0};
  const bool by_uuid = setting.rfind("GPU-", 0) == 0;
  std::vector<long> listed;
  for (std::size_t begin = 0, end = 0; begin <= setting.size(); begin = end + 1) {
    end = std::min(setting.find(',', begin), setting.size());
    const long position = find_gpu(setting.substr(begin, end - begin), by_uuid, uuids);
    if (position < 0) break;
    for (const long earlier : listed) {
      if (earlier == position) return {kInvalidDevice, 0};
    }
    listed.push_back(position);
  }
  return counted(static_cast<int>(listed.size()));
}

// What `start` would return, or kOnlyTheDriverKnows.
inline Count predict() {
  if (driver().fault) return {driver().fault, 0};
  if (const int devices = running_count()) return counted(devices);
  std::vector<std::string> uuids;
  if (driver_refused().load() || !Nvml().list_gpus(&uuids)) return {kOnlyTheDriverKnows, 0};
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  const Count visible = setting ? count_visible(setting, uuids) : counted(static_cast<int>(uuids.size()));
  return visible.devices && driver().shows_second_gpu ? counted(2) : visible;
}

}  // namespace detail
}  // namespace rawguard
