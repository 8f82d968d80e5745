// What both boards offer to fake_bridge.py: time in microseconds, a serial line, and the panel's SPI wires.
#pragma once
#include <stdint.h>

#include <deque>

const uint8_t PANEL_PIN = 10;
const int PACKET = 17, BYTE_US = 20;  // at 500,000 baud

typedef void (*Sense)(uint64_t at, uint8_t *packet);
typedef void (*Act)(uint64_t at, const uint8_t *packet, int length);
struct Byte {
  uint64_t at;
  uint8_t value;
};

static struct Wires {
  Sense sense;
  Act act;
  std::deque<Byte> toBoard, toHost;
  uint8_t fromPanel[PACKET], toPanel[PACKET];
  int sent = -1;  // of this packet; -1 while the panel is not selected

  void select(uint64_t at, bool selected) {
    if (selected && sent < 0) sense(at, fromPanel), sent = 0;
    if (!selected && sent >= 0) {
      if (sent) act(at, toPanel, sent);
      sent = -1;
    }
  }

  uint8_t shift(uint8_t out, bool rightMode) {
    if (sent < 0 || !rightMode || sent >= PACKET) return 0xFF;
    toPanel[sent] = out;
    return fromPanel[sent++];
  }

  static void queue(std::deque<Byte> &line, uint64_t at, uint8_t value) {
    if (!line.empty() && line.back().at > at) at = line.back().at;
    line.push_back({at + BYTE_US, value});
  }
} wires;

extern "C" {
// Starts the sketch afresh at time `at`.
void board_boot(uint64_t at, const char *image);
// Runs until `until`, or sooner until `wanted` bytes are on their way to the host. Returns the board's time.
uint64_t board_run(uint64_t until, unsigned wanted);
void board_supply(unsigned millivolts);

void board_wire(Sense sense, Act act) { wires.sense = sense, wires.act = act; }

void board_put(uint64_t at, const uint8_t *bytes, int count) {
  for (int i = 0; i < count; i++) wires.queue(wires.toBoard, at, bytes[i]);
}

// Returns how many bytes there were, and in `at` when the last of them has left the board.
int board_take(uint8_t *bytes, int room, uint64_t *at) {
  int count = 0;
  for (; count < room && !wires.toHost.empty(); wires.toHost.pop_front()) {
    bytes[count++] = wires.toHost.front().value;
    *at = wires.toHost.front().at;
  }
  return count;
}
}
