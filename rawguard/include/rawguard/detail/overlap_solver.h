// Solves  a[0]*x[0] + ... + a[n-1]*x[n-1] = target  in integers, with 0 <= x[k] <= bound[k].
// The method is explained in rawguard/runtime/aliasing/solver.py. Both take the same steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

namespace rawguard::detail {

struct Term {
  std::int64_t coefficient;
  std::int64_t bound;
  std::size_t position = 0;  // among the merged terms
};

enum class Solved { no, yes, gave_up };

// Holds the work that one question has left, which its equations share.
class Solver {
 public:
  static constexpr int work_limit = 50000;

  // Coefficients may have any sign. The terms' total reach must be below 2^62.
  Solved solve(const std::vector<Term>& terms, std::int64_t target, std::vector<std::int64_t>& solution) {
    Terms merged;
    const auto merged_with = [&merged](const Term& term) {
      return std::find_if(merged.begin(), merged.end(),
                          [&](const Term& other) { return other.coefficient == std::abs(term.coefficient); });
    };
    for (const Term& term : terms) {
      if (term.coefficient == 0 || term.bound == 0) continue;
      if (term.coefficient < 0) target -= term.coefficient * term.bound;  // count it down from its bound
      if (const auto same = merged_with(term); same != merged.end()) {
        same->bound += term.bound;
      } else {
        merged.push_back({std::abs(term.coefficient), term.bound, merged.size()});
      }
    }
    std::sort(merged.begin(), merged.end(),
              [](const Term& a, const Term& b) { return a.coefficient > b.coefficient; });
    values_.assign(merged.size(), 0);
    if (!search(merged, target)) return work_left_ < 0 ? Solved::gave_up : Solved::no;

    // Share out each merged value, to the negative terms first, which keeps the solution small.
    solution.assign(terms.size(), 0);
    for (const bool negative : {true, false}) {
      for (std::size_t k = 0; k < terms.size(); ++k) {
        const Term& term = terms[k];
        if (term.coefficient == 0 || term.bound == 0 || (term.coefficient < 0) != negative) continue;
        std::int64_t& left = values_[merged_with(term)->position];
        const std::int64_t value = std::min(term.bound, left);
        left -= value;
        solution[k] = negative ? term.bound - value : value;
      }
    }
    return Solved::yes;
  }

 private:
  using Terms = std::vector<Term>;
  __extension__ typedef __int128 Wide;

  struct Group {
    std::int64_t divisor = 0;
    std::int64_t reach = 0;

    void add(const Term& term) {
      divisor = std::gcd(divisor, term.coefficient);
      reach += term.coefficient * term.bound;
    }
  };

  // Terms [begin, end) against the rest, and the sums that they could take.
  struct Cut {
    std::size_t begin;
    std::size_t end;
    Wide start;
    Wide step;
    std::int64_t count;
  };

  bool search(const Terms& terms, std::int64_t target) {
    if (--work_left_ < 0) return false;
    Group all;
    for (const Term& term : terms) all.add(term);
    if (target < 0 || target > all.reach || (all.divisor != 0 && target % all.divisor != 0)) return false;
    if (terms.size() < 2) {
      for (const Term& term : terms) values_[term.position] = target / term.coefficient;
      return true;
    }

    Cut best = cut(terms, 0, 1, target);
    const auto consider = [&](std::size_t begin, std::size_t end) {
      if (best.count <= 1) return;
      if (const Cut other = cut(terms, begin, end, target); other.count < best.count) best = other;
    };
    for (std::size_t k = 2; k < terms.size(); ++k) consider(0, k);
    for (std::size_t k = 1; k + 1 < terms.size(); ++k) consider(k, k + 1);

    Terms first, second;
    for (std::size_t k = 0; k < terms.size(); ++k) {
      (best.begin <= k && k < best.end ? first : second).push_back(terms[k]);
    }
    if (first.size() > second.size()) {  // the shorter equation fails sooner
      first.swap(second);
      best.start = target - best.start;
      best.step = -best.step;
    }
    for (std::int64_t turn = 0; turn < best.count && work_left_ >= 0; ++turn) {
      const std::int64_t from_middle = turn % 2 != 0 ? -(turn + 1) / 2 : turn / 2;
      const auto part = static_cast<std::int64_t>(best.start + best.step * (best.count / 2 + from_middle));
      if (search(first, part) && search(second, target - part)) return true;
    }
    return false;
  }

  static Cut cut(const Terms& terms, std::size_t begin, std::size_t end, std::int64_t target) {
    Group first, second;
    for (std::size_t k = 0; k < terms.size(); ++k) (begin <= k && k < end ? first : second).add(terms[k]);
    const std::int64_t common = std::gcd(first.divisor, second.divisor);
    const std::int64_t modulus = second.divisor / common;
    const Wide step = Wide{first.divisor} * modulus;
    const Wide some_sum =
        first.divisor * (Wide{target / common} * inverse(first.divisor / common, modulus) % modulus);
    const std::int64_t lowest = std::max<std::int64_t>(0, target - second.reach);
    const std::int64_t highest = std::min(first.reach, target);
    const Wide start = lowest + ((some_sum - lowest) % step + step) % step;
    const auto count = static_cast<std::int64_t>(start > highest ? 0 : (highest - start) / step + 1);
    return {begin, end, start, step, count};
  }

  // The x in [0, modulus) with value * x = 1 modulo `modulus`, by Euclid's algorithm.
  static std::int64_t inverse(std::int64_t value, std::int64_t modulus) {
    std::int64_t x = 1, next_x = 0;
    for (std::int64_t next = modulus; next != 0;) {
      const std::int64_t quotient = value / next;
      value = std::exchange(next, value - quotient * next);
      x = std::exchange(next_x, x - quotient * next_x);
    }
    return (x % modulus + modulus) % modulus;
  }

  int work_left_ = work_limit;
  std::vector<std::int64_t> values_;
};

}  // namespace rawguard::detail
