// A table of type-erased kernels that refuses to hand one out under the wrong type.
//
//   rawguard::KernelTable table;
//   table.add("scale", &scale);
//   auto f = table.find("scale").typed<void(float*, int)>();  // a plain function pointer
//
// Types are compared by name and layout. Neither typeid nor the address of a static would do: the first
// needs RTTI, and the second differs between libraries under RTLD_LOCAL or hidden visibility.
#ifndef RAWGUARD_SIGNATURE_H_
#define RAWGUARD_SIGNATURE_H_

#include "detail/hide_macros.h"

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace rawguard {

// Visible, so that one library can catch what another throws.
struct __attribute__((visibility("default"))) SignatureError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

namespace detail {

// What tells apart two classes or enumerations of one name.
struct NamedType {
  std::string name;
  std::size_t size;       // 0 where it is not known
  std::size_t alignment;  // likewise
  const void* identity;   // set for a type that no other translation unit can name
};

struct Signature {
  std::string text;
  std::vector<NamedType> named_types;
};

template <class T>
const char* function_name_with() {
  return __PRETTY_FUNCTION__;
}

// The compiler's name for T, with GCC's and Clang's spellings made one.
template <class T>
std::string compiler_name() {
  const std::string_view sample = function_name_with<double>(), whole = function_name_with<T>();
  const std::size_t before = sample.find("double"), around = sample.size() - std::string_view("double").size();
  std::string name(whole.substr(before, whole.size() - around));
  const std::pair<std::string_view, std::string_view> respellings[] = {
      {"long long unsigned int", "unsigned long long"},
      {"long unsigned int", "unsigned long"},
      {"short unsigned int", "unsigned short"},
      {"long int", "long"},
      {"short int", "short"},
      {"__int128 unsigned", "unsigned __int128"},
      {"(anonymous namespace)", "{anonymous}"},
      {"> >", ">>"},
      {" *", "*"},
      {" &", "&"}};
  for (const auto& respelling : respellings) {
    for (std::size_t at; (at = name.find(respelling.first)) != std::string::npos;) {
      name.replace(at, respelling.first.size(), respelling.second);
    }
  }
  return name;
}

inline bool is_private_name(const std::string& name) {
  for (const char* mark : {"{anonymous}", "<unnamed", "(unnamed", "<lambda", "(lambda", ")::"}) {
    if (name.find(mark) != std::string::npos) return true;
  }
  return false;
}

// "a<b>::c<d<e>>" gives "a<b>::c".
inline std::string without_template_arguments(const std::string& name) {
  int depth = 0;
  for (std::size_t at = name.size(); at-- > 0;) {
    depth += (name[at] == '>') - (name[at] == '<');
    if (depth == 0) return name[at] == '<' ? name.substr(0, at) : name;
  }
  return name;
}

// Not const, so that no linker folds two of them into one.
template <class T>
struct Identity {
  static inline char mark = 0;
};

template <class T, class = void>
struct IsComplete : std::false_type {};
template <class T>
struct IsComplete<T, std::void_t<decltype(sizeof(T))>> : std::true_type {};

template <class T>
std::string spell(std::vector<NamedType>& found, const std::string& declarator = "");

template <class... Types>
std::string spell_list([[maybe_unused]] std::vector<NamedType>& found) {
  std::string text;
  ((text += text.empty() ? "" : ", ", text += spell<Types>(found)), ...);
  return text;
}

template <class T>
struct Template : std::false_type {};
template <template <class...> class Name, class... Arguments>
struct Template<Name<Arguments...>> : std::true_type {
  // Spelt argument by argument, since compilers print the defaulted ones only sometimes.
  static std::string name(std::vector<NamedType>& found) {
    const std::string head = without_template_arguments(compiler_name<Name<Arguments...>>());
    return head + "<" + spell_list<Arguments...>(found) + ">";
  }
};

template <class T>
struct Function : std::false_type {};
template <class Result, class... Parameters>
struct Function<Result(Parameters...)> : std::true_type {
  static std::string name(std::vector<NamedType>& found, const std::string& declarator) {
    const std::string parameters = spell_list<Parameters...>(found);
    return spell<Result>(found, declarator + "(" + parameters + ")");
  }
};

template <class T>
std::string spell_named(std::vector<NamedType>& found) {
  NamedType type{compiler_name<T>(), 0, 0, nullptr};
  if (is_private_name(type.name)) type.identity = &Identity<T>::mark;
  if constexpr (Template<T>::value) {
    // Its arguments are measured instead: sizeof would instantiate it, which need not compile.
    type.name = Template<T>::name(found);
  } else if constexpr (IsComplete<T>::value) {
    type.size = sizeof(T);
    type.alignment = alignof(T);
  }
  found.push_back(type);
  return type.name;
}

// T as C++ writes it around `declarator`, which holds the stars and brackets met on the way to T.
template <class T>
std::string spell(std::vector<NamedType>& found, const std::string& declarator) {
  if constexpr (std::is_array_v<T>) {
    const std::string extent = std::extent_v<T> ? std::to_string(std::extent_v<T>) : "";
    return spell<std::remove_extent_t<T>>(found, declarator + "[" + extent + "]");
  } else if constexpr (std::is_reference_v<T> || std::is_pointer_v<T>) {
    using Target =
        std::conditional_t<std::is_reference_v<T>, std::remove_reference_t<T>, std::remove_pointer_t<T>>;
    std::string inner = std::is_pointer_v<T> ? "*" : std::is_lvalue_reference_v<T> ? "&" : "&&";
    inner += std::is_const_v<T> ? " const" : "";
    inner += std::is_volatile_v<T> ? " volatile" : "";
    inner += declarator;
    return spell<Target>(found, std::is_array_v<Target> || std::is_function_v<Target> ? "(" + inner + ")" : inner);
  } else if constexpr (std::is_const_v<T>) {
    return "const " + spell<std::remove_const_t<T>>(found, declarator);
  } else if constexpr (std::is_volatile_v<T>) {
    return "volatile " + spell<std::remove_volatile_t<T>>(found, declarator);
  } else if constexpr (Function<T>::value) {
    return Function<T>::name(found, declarator);
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T> || std::is_enum_v<T>) {
    return spell_named<T>(found) + declarator;
  } else {
    return compiler_name<T>() + declarator;
  }
}

// What is passed by value must be complete for a call, so even a template can be measured.
template <class T>
void measure_template_value([[maybe_unused]] std::vector<NamedType>& found) {
  if constexpr (Template<T>::value) {
    if constexpr (IsComplete<T>::value) found.push_back({compiler_name<T>(), sizeof(T), alignof(T), nullptr});
    else found.push_back({compiler_name<T>(), 0, 0, nullptr});
  }
}

template <class Result, class... Parameters>
Signature signature_of(Result (*)(Parameters...)) {
  Signature signature;
  signature.text = spell<Result(Parameters...)>(signature.named_types);
  measure_template_value<Result>(signature.named_types);
  (measure_template_value<Parameters>(signature.named_types), ...);
  return signature;
}

inline std::string layout_of(const NamedType& type) {
  return std::to_string(type.size) + " bytes aligned to " + std::to_string(type.alignment);
}

// Whether they differ. If they do under one spelling, `note` gets a line that says how.
inline bool differ(const Signature& first, const Signature& second, std::string& note) {
  if (first.text != second.text || first.named_types.size() != second.named_types.size()) return true;
  for (std::size_t i = 0; i < first.named_types.size(); ++i) {
    const NamedType &a = first.named_types[i], &b = second.named_types[i];
    if (a.identity != b.identity) {
      note = "\n  " + a.name + " names two types, each private to its own source file";
      return true;
    }
    if (a.size && b.size && (a.size != b.size || a.alignment != b.alignment)) {
      note = "\n  " + a.name + " has " + layout_of(a) + " in the first, and " + layout_of(b) + " in the second";
      return true;
    }
  }
  return false;
}

inline std::string place(const char* file, int line) { return std::string(file) + ":" + std::to_string(line); }

}  // namespace detail

// One entry of a KernelTable. It cannot be called until typed() has checked it.
class ErasedKernel {
 public:
  const std::string& name() const { return name_; }
  const std::string& signature() const { return signature_.text; }

  // The kernel as a plain pointer. Throws SignatureError unless Sig is its type.
  template <class Sig>
  Sig* typed(const char* file = __builtin_FILE(), int line = __builtin_LINE()) const {
    static_assert(detail::Function<Sig>::value,
                  "typed<Sig>() takes a function type without noexcept, such as void(float*, int)");
    const detail::Signature asked = detail::signature_of(static_cast<Sig*>(nullptr));
    std::string note;
    if (detail::differ(signature_, asked, note)) {
      throw SignatureError("kernel '" + name_ + "' was asked for with the wrong signature\n  registered: " +
                           signature_.text + " at " + place_ + "\n  asked for:  " + asked.text + " at " +
                           detail::place(file, line) + note);
    }
    return reinterpret_cast<Sig*>(function_);
  }

 private:
  friend class KernelTable;

  ErasedKernel(std::string name, void (*function)(), detail::Signature signature, std::string place)
      : name_(std::move(name)), function_(function), signature_(std::move(signature)), place_(std::move(place)) {}

  std::string name_;
  void (*function_)();
  detail::Signature signature_;
  std::string place_;
};

// Kernels by name. Any thread may add and find.
class KernelTable {
 public:
  // A second kernel of one name replaces the first, or throws SignatureError if its signature differs.
  template <class Result, class... Parameters>
  void add(std::string_view name, Result (*function)(Parameters...), const char* file = __builtin_FILE(),
           int line = __builtin_LINE()) {
    if (function == nullptr) throw std::invalid_argument("kernel '" + std::string(name) + "' is a null pointer");
    insert(ErasedKernel(std::string(name), reinterpret_cast<void (*)()>(function), detail::signature_of(function),
                        detail::place(file, line)));
  }

  bool contains(std::string_view name) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return kernels_.find(name) != kernels_.end();
  }

  // Throws std::out_of_range, with the names that the table does hold.
  ErasedKernel find(std::string_view name) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = kernels_.find(name);
    if (found == kernels_.end()) {
      throw std::out_of_range("no kernel is named '" + std::string(name) + "'; the table " + contents());
    }
    return found->second;
  }

 private:
  void insert(const ErasedKernel& kernel) {
    const std::lock_guard<std::mutex> lock(mutex_);
    ErasedKernel& held = kernels_.try_emplace(kernel.name_, kernel).first->second;
    std::string note;
    if (detail::differ(held.signature_, kernel.signature_, note)) {
      throw SignatureError("kernel '" + kernel.name_ + "' is registered with two signatures\n  first:  " +
                           held.signature() + " at " + held.place_ + "\n  second: " + kernel.signature() + " at " +
                           kernel.place_ + note);
    }
    held = kernel;
  }

  std::string contents() const {
    constexpr std::size_t most_listed = 20;
    std::string text;
    std::size_t listed = 0;
    for (const auto& entry : kernels_) {
      if (listed == most_listed) return text + " and " + std::to_string(kernels_.size() - listed) + " more";
      text += (listed++ ? ", " : "holds ") + entry.first;
    }
    return listed ? text : "is empty";
  }

  mutable std::mutex mutex_;
  std::map<std::string, ErasedKernel, std::less<>> kernels_;
};

}  // namespace rawguard

#include "detail/restore_macros.h"

#endif  // RAWGUARD_SIGNATURE_H_
