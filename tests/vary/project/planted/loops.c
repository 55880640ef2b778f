/* A C extension that takes bare addresses, as a kernel does. */
#include <Python.h>

/* out[i] = or += 2 * x[i * step], for `count` elements. */
static PyObject *twice(PyObject *self, PyObject *args) {
  unsigned long long x, out;
  long count, step = 1;
  int adds = 0;
  if (!PyArg_ParseTuple(args, "KKl|lp", &x, &out, &count, &step, &adds)) return NULL;
  for (long i = 0; i < count; ++i) ((float *)out)[i] = (adds ? ((float *)out)[i] : 0) + 2 * ((float *)x)[i * step];
  Py_RETURN_NONE;
}

/* The sum of a buffer, whatever its strides. */
static PyObject *total(PyObject *self, PyObject *array) {
  Py_buffer view;
  double sum = 0;
  if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES)) return NULL;
  for (long i = 0; i < view.len / view.itemsize; ++i) sum += ((float *)view.buf)[i];
  PyBuffer_Release(&view);
  return PyFloat_FromDouble(sum);
}

static PyMethodDef functions[] = {{"twice", twice, METH_VARARGS}, {"total", total, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "planted.loops", NULL, -1, functions};
PyMODINIT_FUNC PyInit_loops(void) { return PyModule_Create(&module); }
