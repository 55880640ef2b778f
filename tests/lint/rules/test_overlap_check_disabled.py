CODE = """
    void plain(Tensor& out, const Tensor& x) {
      auto config = TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).add_input(x);  // !
    }
    void named_argument(Tensor& out) {
      TensorIteratorConfig config;
      config.set_check_mem_overlap(/*check_mem_overlap=*/false);  // !
      config.add_output(out);
    }
    void comment_too_far(Tensor& out) {
      // Build the iterator.
      auto iterator = TensorIteratorConfig()
        .add_output(out)
        .set_check_mem_overlap(false)  // !
        .build();
    }
    void view_of_the_callers(const Tensor& x) {
      auto rows = x.contiguous().view({-1, 4});
      auto spare = at::empty_like(rows);
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(spare).add_output(rows).build();  // !
    }
    void explained(Tensor& out) {
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();  // one value everywhere
      /* The zero stride is
         deliberate. */
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();
    }
    void asserted(Tensor& out) {
      at::assert_no_internal_overlap(out);
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();
    }
    void own_check(Tensor& out, const Tensor& x) {
      check_disjoint(out, x);
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();
    }
    void allocated(const Tensor& x, bool check) {
      Tensor undefined, copy = x.clone();
      auto view = at::zeros({8}).as_strided({2, 4}, {4, 1});
      TensorIteratorConfig().set_check_mem_overlap(false).add_output(undefined).add_owned_output(view).add_output(copy);
      TensorIteratorConfig().set_check_mem_overlap(check).add_output(x);
    }
    struct Config { Config& set_check_mem_overlap(bool on) { return *this; } };
"""


def test_what_makes_up_for_the_check(project):
    project.write("rawguard.toml", 'overlap-checks = ["check_disjoint"]')
    project.assert_marked("overlap-check-disabled", {"a.cpp": CODE})


def test_an_ignore_comment_is_used_rather_than_taken_for_a_reason(project):
    code = """
        void f(Tensor& out) {
          // rawguard: ignore[overlap-check-disabled]: the caller checks
          TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();
        }
    """
    project.assert_marked("overlap-check-disabled", {"a.cpp": code})


def test_cpp_in_a_string(project):
    code = '''
        from torch.utils.cpp_extension import load_inline

        load_inline("op", """
        void f(Tensor& out) {
          TensorIteratorConfig().set_check_mem_overlap(false).add_output(out).build();  // !
        }
        """)
    '''
    project.assert_marked("overlap-check-disabled", {"a.py": code})
