/* The signals of docs/protocol.md, for spin. tests/model/run.sh checks it.
 *
 * An initiator makes MESSAGES puts, each with a +1 signal to either of two words that have the same code. Writes land
 * in any order, and packets in order. The target's NIC loads and stores the words, while another group adds to the first.
 * No signal may be seen before an earlier put, and in the end each must have counted once.
 */
#define CREDITS 3
#define OTHERS 16 /* What the other group adds. */
#define NOTHING 0
#define PLAIN 1
#define CODED 2
#define PACKET 3

chan packets = [2 * MESSAGES] of {byte, bit}; /* A sequence number and a word. */
chan unretired = [2 * MESSAGES] of {bit};
byte arrived[CREDITS];
byte sent;
byte retired;
byte limit = CREDITS;
byte code_here = 2; /* The word that the code stands for, at the initiator and at the target. */
byte code_there = 2;
byte due[3];
byte memory[2];
bit is_claimed;

/* Only the checks use these. */
bit word_of[MESSAGES];
bit has_landed[MESSAGES];
byte puts;

inline arrive(sequence, what) {
  assert(arrived[sequence % CREDITS] == NOTHING);
  arrived[sequence % CREDITS] = what
}

#ifdef NO_CREDIT
#define has_credit true
#else
#define has_credit (sent < limit)
#endif

proctype write(byte put; byte sequence; byte what) {
  atomic {
    has_landed[put] = 1;
#ifdef NO_ORDER
    if
    :: what == CODED -> due[code_there]++; what = PLAIN
    :: else
    fi;
#endif
    arrive(sequence, what)
  }
}

active proctype initiator() {
  bit word;
  do
  :: atomic {
       puts < MESSAGES && has_credit ->
       if
       :: word = 0
       :: word = 1
       fi;
       word_of[puts] = word;
       run write(puts, sent, (code_here == word -> CODED : PLAIN));
       puts++;
       sent++
     }
     if
     :: atomic { code_here != word && has_credit -> packets ! sent, word; sent++; code_here = word }
     :: code_here == word
     fi
  :: puts == MESSAGES -> break
  od
}

active proctype target() {
  byte sequence;
  bit word;
end:
  do
  :: atomic {
       packets ? sequence, word ->
       arrive(sequence, PACKET);
       unretired ! word;
#ifdef EARLY_CODE
       code_there = word;
#endif
       sequence = 0; word = 0
     }
  :: atomic {
       arrived[retired % CREDITS] != NOTHING ->
       if
       :: arrived[retired % CREDITS] == CODED -> due[code_there]++
       :: arrived[retired % CREDITS] == PACKET ->
          unretired ? word;
          due[word]++;
#ifndef EARLY_CODE
          code_there = word;
#endif
          word = 0
       :: else
       fi;
       arrived[retired % CREDITS] = NOTHING;
       retired++
     }
  :: atomic { 2 * (limit - retired) <= CREDITS && limit < retired + CREDITS -> limit = retired + CREDITS }
  od
}

#ifdef NO_CLAIM
#define is_free true
#else
#define is_free (!is_claimed)
#endif

active proctype batches() {
  bit word;
  byte value, put, seen;
end:
  do
  :: atomic {
       is_free && due[0] + due[1] > 0 ->
       is_claimed = 1;
       word = (due[0] > 0 -> 0 : 1);
       value = memory[word] + due[word];
       due[word] = 0
     }
     atomic {
       memory[word] = value;
       is_claimed = 0;
       do
       :: seen < value % OTHERS ->
          assert(put < puts && has_landed[put]);
          seen = seen + (word_of[put] == word);
          put++
       :: else -> break
       od;
       word = 0; value = 0; put = 0; seen = 0
     }
  od
}

active proctype other_group() {
  byte value;
  atomic { is_free -> is_claimed = 1; value = memory[0] + OTHERS }
  atomic { memory[0] = value; is_claimed = 0 }
}

active proctype at_the_end() {
  timeout -> assert(puts == MESSAGES && memory[0] + memory[1] == MESSAGES + OTHERS)
}
