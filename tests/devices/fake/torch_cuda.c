/* PyTorch's stable C call for the current stream, which a script sets through `fakeStreams`. */
void *fakeStreams[16];

int aoti_torch_get_current_cuda_stream(int device, void **stream) {
  *stream = fakeStreams[device];
  return 0;
}
