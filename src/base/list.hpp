// An intrusive doubly linked list. It owns nothing and never allocates.
#pragma once

namespace railyard {

// Derive from one Link for each list that an object can be on at the same time, told apart by Tag.
template <class Tag = void>
class Link {
 public:
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): Tag is only a name, even where it is the derived class.
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() = default;

 private:
  template <class, class>
  friend class List;
  Link* next_ = nullptr;
  Link* previous_ = nullptr;
};

template <class T, class Tag = void>
class List {
  using Node = Link<Tag>;

 public:
  // The current element may be removed, or destroyed, during iteration.
  class Iterator {
   public:
    explicit Iterator(Node* node) : node_(node), next_(node->next_) {}
    T& operator*() const { return static_cast<T&>(*node_); }
    void operator++() { *this = Iterator(next_); }
    bool operator!=(const Node* end) const { return node_ != end; }

   private:
    Node* node_;
    Node* next_;
  };

  List() { head_.next_ = head_.previous_ = &head_; }

  Iterator begin() const { return Iterator(head_.next_); }
  const Node* end() const { return &head_; }
  bool empty() const { return head_.next_ == &head_; }
  T& front() const { return static_cast<T&>(*head_.next_); }
  T& back() const { return static_cast<T&>(*head_.previous_); }

  // Null after the last.
  T* after(const T& element) const {
    Node* next = static_cast<const Node&>(element).next_;
    return next == &head_ ? nullptr : static_cast<T*>(next);
  }

  void push_back(T& element) {
    Node& node = element;
    node.next_ = &head_;
    node.previous_ = head_.previous_;
    head_.previous_->next_ = &node;
    head_.previous_ = &node;
  }

  static void remove(T& element) {
    Node& node = element;
    node.previous_->next_ = node.next_;
    node.next_->previous_ = node.previous_;
  }

  // Moves all of `other` to the end of this one.
  void splice(List& other) {
    if (other.empty()) return;
    other.head_.next_->previous_ = head_.previous_;
    head_.previous_->next_ = other.head_.next_;
    other.head_.previous_->next_ = &head_;
    head_.previous_ = other.head_.previous_;
    other.head_.next_ = other.head_.previous_ = &other.head_;
  }

  // For lists that are used as sets, in place of `push_back` and `remove`.
  void include(T& element) {
    if (!is_linked(element)) push_back(element);
  }
  static void exclude(T& element) {
    if (!is_linked(element)) return;
    remove(element);
    static_cast<Node&>(element).next_ = nullptr;
  }

  template <class Predicate>
  T* find(Predicate wanted) const {
    for (Node* node = head_.next_; node != &head_; node = node->next_) {
      if (wanted(static_cast<T&>(*node))) return static_cast<T*>(node);
    }
    return nullptr;
  }
  template <class Predicate>
  bool any(Predicate wanted) const {
    return find(wanted) != nullptr;
  }

 private:
  static bool is_linked(const Node& node) { return node.next_ != nullptr; }

  Node head_;
};

}  // namespace railyard
