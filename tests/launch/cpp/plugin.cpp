// Built twice, with two values of VERSION. The two libraries agree on some types and not on others.
#include <rawguard/signature.h>

struct Shared {
  int factor;
};
struct Settings {
  int fields[VERSION];
};
struct Handle;
namespace {
struct Private {
  int field;
};
}  // namespace

static long total(const std::vector<long>& values, Shared shared, Handle*) { return values[0] * shared.factor; }
static void configure(const Settings*) {}
static void hide(Private) {}
static void scale(std::conditional_t<VERSION == 1, float, double>*, int) {}

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void add_kernel(rawguard::KernelTable& table, const std::string& name) {
  if (name == "total") table.add(name, &total);
  if (name == "configure") table.add(name, &configure);
  if (name == "hide") table.add(name, &hide);
  if (name == "scale") table.add(name, &scale, VERSION == 1 ? "one.cpp" : "two.cpp", 10 * VERSION);
}

EXPORT long call_kernel(const rawguard::KernelTable& table, const std::string& name) {
  const rawguard::ErasedKernel kernel = table.find(name);
  if (name == "configure") kernel.typed<decltype(configure)>()(nullptr);
  if (name == "hide") kernel.typed<decltype(hide)>()({});
  if (name == "scale") kernel.typed<decltype(scale)>()(nullptr, 0);
  return name == "total" ? kernel.typed<decltype(total)>()({7}, {6}, nullptr) : 0;
}
