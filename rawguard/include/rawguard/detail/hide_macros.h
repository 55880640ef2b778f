// Sets aside the program's macros that are named like something in our headers or in the standard ones that they
// include, such as X11's `Status` and Windows' `min`. Each public header includes this first, and
// restore_macros.h last. There is no include guard, on purpose.

#define RAWGUARD_EACH_NAME(f) \
  f(A) f(B) f(In) f(Out) f(T) f(a) f(b) f(i) f(j) f(k) f(n) f(x) f(Arguments) f(Array) f(Context) f(Count) \
  f(Driver) f(Enum) f(Error) f(Function) f(Group) f(Identity) f(Member) f(Name) f(Overlap) f(Parameters) \
  f(Result) f(Sig) f(Signature) f(Solver) f(Status) f(StatusCode) f(Target) f(Template) f(Tensor) f(Term) \
  f(Types) f(View) f(Wide) f(DeviceGuard) f(GetDevice) f(GetDeviceCount) f(RestoreDevice) f(SetDevice) \
  f(add) f(all) f(array) f(at) f(begin) f(bind) f(bits) f(bound) f(call) f(check) f(code) f(context) \
  f(count) f(current) f(cut) f(data) f(depth) f(detail) f(device) f(device_count) f(distance) f(driver) \
  f(dtype) f(empty) f(end) f(error) f(fault) f(file) f(find) f(first) f(flags) f(full) f(function) f(head) \
  f(high) f(index) f(info) f(init) f(insert) f(inverse) f(kernel) f(last) f(less) f(line) f(link) f(load) \
  f(lock) f(low) f(mark) f(max) f(message) f(min) f(module) f(move) f(mutex) f(name) f(next) f(no) f(none) \
  f(overlap) f(pair) f(place) f(rank) f(search) f(second) f(shape) f(size) f(sort) f(start) f(state) \
  f(status) f(step) f(stride) f(swap) f(tensor) f(text) f(type) f(unknown) f(value) f(version) f(view) \
  f(warn) f(yes)
#define RAWGUARD_PRAGMA(text) _Pragma(#text)
#define RAWGUARD_PUSH(name) RAWGUARD_PRAGMA(push_macro(#name))
RAWGUARD_EACH_NAME(RAWGUARD_PUSH)
#undef RAWGUARD_PUSH

// The same names again: no macro can expand to an #undef.
#undef A
#undef B
#undef In
#undef Out
#undef T
#undef a
#undef b
#undef i
#undef j
#undef k
#undef n
#undef x
#undef Arguments
#undef Array
#undef Context
#undef Count
#undef Driver
#undef Enum
#undef Error
#undef Function
#undef Group
#undef Identity
#undef Member
#undef Name
#undef Overlap
#undef Parameters
#undef Result
#undef Sig
#undef Signature
#undef Solver
#undef Status
#undef StatusCode
#undef Target
#undef Template
#undef Tensor
#undef Term
#undef Types
#undef View
#undef Wide
#undef DeviceGuard
#undef GetDevice
#undef GetDeviceCount
#undef RestoreDevice
#undef SetDevice
#undef add
#undef all
#undef array
#undef at
#undef begin
#undef bind
#undef bits
#undef bound
#undef call
#undef check
#undef code
#undef context
#undef count
#undef current
#undef cut
#undef data
#undef depth
#undef detail
#undef device
#undef device_count
#undef distance
#undef driver
#undef dtype
#undef empty
#undef end
#undef error
#undef fault
#undef file
#undef find
#undef first
#undef flags
#undef full
#undef function
#undef head
#undef high
#undef index
#undef info
#undef init
#undef insert
#undef inverse
#undef kernel
#undef last
#undef less
#undef line
#undef link
#undef load
#undef lock
#undef low
#undef mark
#undef max
#undef message
#undef min
#undef module
#undef move
#undef mutex
#undef name
#undef next
#undef no
#undef none
#undef overlap
#undef pair
#undef place
#undef rank
#undef search
#undef second
#undef shape
#undef size
#undef sort
#undef start
#undef state
#undef status
#undef step
#undef stride
#undef swap
#undef tensor
#undef text
#undef type
#undef unknown
#undef value
#undef version
#undef view
#undef warn
#undef yes
