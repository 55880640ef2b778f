/* CUPTI's callback for new contexts, with its one subscriber. FAKE_CUPTI_TAKEN: another tool has that. */
#include <stdlib.h>

typedef void Callback(void *user, int domain, unsigned id, const void *data);
enum { DOMAIN_RESOURCE = 3, CONTEXT_CREATED = 1, MULTIPLE_SUBSCRIBERS = 39 };

extern void (*fakeContextCreated)(void *context);
static Callback *callback;
static void *user;

static void notify(void *context) {
  void *resource_data[3] = {context, NULL, NULL};
  callback(user, DOMAIN_RESOURCE, CONTEXT_CREATED, resource_data);
}

int cuptiSubscribe(void **subscriber, Callback *function, void *argument) {
  if (callback || getenv("FAKE_CUPTI_TAKEN")) return MULTIPLE_SUBSCRIBERS;
  callback = function;
  user = argument;
  *subscriber = &callback;
  return 0;
}

int cuptiEnableCallback(unsigned enable, void *subscriber, int domain, unsigned id) {
  if (subscriber != &callback) return 1;
  if (domain == DOMAIN_RESOURCE && id == CONTEXT_CREATED) fakeContextCreated = enable ? notify : NULL;
  return 0;
}

int cuptiUnsubscribe(void *subscriber) {
  if (subscriber != &callback) return 1;
  fakeContextCreated = NULL;
  callback = NULL;
  return 0;
}
