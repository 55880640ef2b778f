/* What the second GPU and the launch checks tell each other about one thread. */
#pragma once

typedef struct {
  /* In a call that names a device, that device plus one: below us it is always device 0. */
  int named;
  /* A runtime that sees one device was the last to ask for the current one, and was told 0 in place of 1. */
  int misled;
} Thread;
