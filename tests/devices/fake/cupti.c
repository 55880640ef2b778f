/* CUPTI's callbacks, with their one subscriber. FAKE_CUPTI_TAKEN: another tool has that. */
#include <stdlib.h>
#include <string.h>

typedef void Callback(void *user, int domain, unsigned id, const void *data);
enum { MULTIPLE_SUBSCRIBERS = 39 };

extern void (*fakeListener)(int domain, unsigned id, const void *data);
static Callback *callback;
static void *user;
static char enabled[4][1000];

static void notify(int domain, unsigned id, const void *data) {
  if (enabled[domain][id]) callback(user, domain, id, data);
}

int cuptiSubscribe(void **subscriber, Callback *function, void *argument) {
  if (callback || getenv("FAKE_CUPTI_TAKEN")) return MULTIPLE_SUBSCRIBERS;
  callback = function;
  user = argument;
  fakeListener = notify;
  *subscriber = &callback;
  return 0;
}

int cuptiEnableCallback(unsigned enable, void *subscriber, int domain, unsigned id) {
  if (subscriber != &callback) return 1;
  enabled[domain][id] = enable;
  return 0;
}

int cuptiActivityFlushAll(void) { return 0; }

int cuptiFinalize(void) {
  memset(enabled, 0, sizeof enabled);
  callback = NULL;
  return 0;
}

int cuptiUnsubscribe(void *subscriber) {
  return subscriber == &callback ? cuptiFinalize() : 1;
}
