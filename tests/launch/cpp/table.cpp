// KernelTable within one program. Prints each check that fails.
#include <rawguard/signature.h>

#include <array>
#include <cstdio>

namespace {

int failures = 0;
#define CHECK(...) ((__VA_ARGS__) ? 0 : (std::printf("line %d: %s\n", __LINE__, #__VA_ARGS__), ++failures))

template <class Error, class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
std::string place(int line) { return "table.cpp:" + std::to_string(line); }

void scale(float* x, int n) { *x *= static_cast<float>(n); }
void negate(float* x, int) noexcept { *x = -*x; }
void scale_wide(double*, int) {}

}  // namespace

struct Opaque;
struct Point {
  int x;
};
enum class Mode { fast };
template <class T>
struct Holder {
  T value;
};

template <class T>
void take(T) {}

// The compiler's std::is_same is the oracle, for every pair.
template <class Registered, class... Asked>
void check_against_all() {
  rawguard::KernelTable table;
  table.add("k", &take<Registered>);
  const auto kernel = table.find("k");
  (CHECK(error_of<rawguard::SignatureError>([&] { kernel.template typed<void(Asked)>(); }).empty() ==
         std::is_same_v<void(Registered), void(Asked)>),
   ...);
}

template <class... Types>
void check_all_pairs() {
  (check_against_all<Types, Types...>(), ...);
}

template <class T>
std::string spelling() {
  rawguard::KernelTable table;
  table.add("k", &take<T>);
  return table.find("k").signature();
}

int main() {
  check_all_pairs<int, const int, long, long long, int&, int&&, const int*, int* const*, const int**, int(*)[2],
                  int(*)[3], Point, Opaque*, Holder<Opaque>*, Holder<Mode>>();
  CHECK(spelling<const unsigned long* const*>() == "void(const unsigned long* const*)");
  CHECK(spelling<int (*)(char, short&)>() == "void(int(*)(char, short&))");
  CHECK(spelling<const float(&)[2][3]>() == "void(const float(&)[2][3])");
  CHECK(spelling<Holder<Holder<long>>>() == "void(Holder<Holder<long>>)");
  CHECK(spelling<std::array<long, 3>>() == "void(std::array<long, 3>)");

  rawguard::KernelTable table;
  CHECK(has(error_of<std::out_of_range>([&] { table.find("scale"); }), "is empty"));
  const int added = (table.add("scale", &scale), __LINE__);
  auto typed = table.find("scale").typed<void(float*, int)>();
  static_assert(std::is_same_v<decltype(typed), void (*)(float*, int)>);
  CHECK(typed == &scale);
  CHECK(table.contains("scale") && !table.contains("scael"));
  CHECK(has(error_of<std::out_of_range>([&] { table.find("scael"); }), "'scael'; the table holds scale"));

  std::string error = error_of<rawguard::SignatureError>([&] { table.find("scale").typed<int(float*, int)>(); });
  CHECK(has(error, "void(float*, int) at ") && has(error, "int(float*, int) at "));
  CHECK(has(error, place(added)) && has(error, place(__LINE__ - 2)));

  error = error_of<rawguard::SignatureError>([&] { table.add("scale", &scale_wide); });
  CHECK(has(error, "void(float*, int) at ") && has(error, "void(double*, int) at "));
  CHECK(has(error, place(added)) && has(error, place(__LINE__ - 2)));
  CHECK(table.find("scale").typed<void(float*, int)>() == &scale);

  table.add("scale", &negate);
  CHECK(table.find("scale").typed<void(float*, int)>() == &negate);
  CHECK(has(error_of<std::invalid_argument>([&] { table.add("null", decltype(&scale){}); }), "null pointer"));
  return failures;
}
